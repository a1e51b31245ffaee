-- Money. A run's accounts are its job, its tenant, its ancestors and itself. Runs count what is held only with a cap.

local function accounts(run, job)
  local found = { job, job.tenant and tenants.get(job.tenant) }
  for _, id in ipairs(run.lineage) do found[#found + 1] = get_run(id) end
  found[#found + 1] = run
  return found
end

local function save_account(account, job)
  if account == job then save_job(job) elseif account.lineage then save_run(account) else tenants.save(account) end
end

local function left(account) return account.cap - (account.spent or 0) - (account.presumed or 0) end

local function charge(run, job, spend)
  if job.trouble and (job.granted_at or 0) > job.trouble_at then job.trouble, job.trouble_until = nil, nil end
  for _, account in ipairs(accounts(run, job)) do
    account.spend = account.spend or {}
    for source, tally in pairs(spend) do
      local total = account.spend[source] or {}
      for i, count in ipairs(tally) do total[i] = (total[i] or 0) + count end
      account.spend[source] = total
      account.spent = (account.spent or 0) + tally[1]
    end
    save_account(account, job)
  end
end

local function change_held(run, job, by, presumed)
  if by == 0 then return end
  for _, account in ipairs(accounts(run, job)) do
    local counts = account.cap or not account.lineage
    if counts then account.held = (account.held or 0) + by end
    if presumed then account.presumed = (account.presumed or 0) - by end
    if counts or presumed then save_account(account, job) end
  end
end

local function settle(run, job, presume)
  if not run.hold then return end
  change_held(run, job, -run.hold, presume and not run.safe)
  run.hold, run.safe, job.calls = nil, nil, math.max((job.calls or 0) - 1, 0)
end

-- The same rule as `most_in_flight` in core/limits.py.
local function may_risk(account, want)
  return account.held + want <= 0.4 * account.cap * 0.5 ^ math.min(8 * (account.presumed or 0) / account.cap, 3)
end

-- What each open run may hold while calls in flight take no more than a quarter of what is left.
local function allowance(job) return job.cap and math.max(math.floor(left(job) / 4 / math.max(job.open, 1)), 1) end

-- Sets run.hold, or else run.refused_by and perhaps run.broke. No crash can forfeit a hold that is `safe`.
local function reserve(run, job, want, least, safe)
  local grant = want
  job.last_hold = want
  for _, account in ipairs(accounts(run, job)) do
    if account.cap and want > 0 then
      local name, held = account.lineage and account.id or '', account.held or 0
      if least > left(account) then
        run.refused_by = name
        if account.id then run.broke = true else tenants.pause(job) end
        if account == job then job.needed = least end
        return
      elseif held == 0 then
        grant = math.min(grant, left(account))
      elseif held + math.max(want, least) > left(account)
        or (name == '' and not safe and not may_risk(account, want)) then
        run.refused_by = name
      end
    end
  end
  if not run.refused_by then
    job.calls = (job.calls or 0) + (run.hold and 0 or 1)
    run.hold, run.safe, job.granted_at = grant, safe or nil, now
    change_held(run, job, grant)
  end
end

-- Why the job's calls wait, for whoever looks at it in the next `lasts` milliseconds, unless a later call succeeds.
function op.explain(id, trouble, lasts)
  local job = get_job(id)
  if not job then return end
  job.trouble, job.trouble_at, job.trouble_until = trouble, now, now + lasts
  save_job(job)
end
