-- Jobs: making them, taking in a batch's items, pausing, resuming and cancelling.

-- Inputs stop first, so that there is always room to run the ones that are in.
local FULL_FOR_INPUT, FULL_FOR_INPUT_WITH_HISTORY = 0.6, 0.4

local function is_full(share) return (space_left(history() and FULL_FOR_INPUT_WITH_HISTORY or share) or 1) <= 0 end

local function evicts()
  return string.find(memory_info(), '\nmaxmemory_policy:allkeys') and not string.find(memory_info(), '\nmaxmemory:0\r')
end

local function admit(job, roots)
  for _, new in ipairs(roots) do
    new.item, job.admitted = job.admitted, job.admitted + 1
    enqueue(make_run(new, job, {}), job)
  end
end

function op.make_job(job, spec, root, setup)
  if get_job(job.id) then return { call('GET', job_key(job, 'spec')) } end
  if root and get_run(root.id) then return 'taken' end
  if evicts() then return 'evicts' end
  if is_full(ITEMS_MAY_FILL) then return 'full' end
  for name in string.gmatch('open runs running stalled starved background total admitted finished failed', '%S+') do
    job[name] = 0
  end
  job.status, job.lanes, job.made = 'queued', {}, now
  call('SET', job_key(job, 'spec'), spec)
  call('ZADD', 'fleet:jobs', now, job.id)
  call('SADD', 'fleet:open-jobs', job.id)
  if job.tenant then tenants.count_job(job, 1) end
  save_job(job)
  if root then
    if setup then call('HSET', job_key(job, 'setups'), unpack(setup)) end
    job.total, job.sealed, root.setup = 1, true, setup and setup[1]
    admit(job, { root })
  end
  return 'stored'
end

-- `so_far` counts these items too, so sending some again adds nothing.
function op.add_items(id, items, so_far, last)
  local job, first = get_job(id), so_far[1] - #items
  if job and (job.sealed or job.status == 'cancelled') then return 'closed' end
  if not job or first > job.total then return 'lost' end
  local skip = job.total - first
  if skip < #items then
    if is_full(FULL_FOR_INPUT) then return 'full' end
    call('RPUSH', job_key(job, 'items'), unpack(items, skip + 1))
    job.total = first + #items
  end
  job.sealed, job.inputs = last, so_far
  save_job(job)
  end_job_if_done(job)
  return 'stored'
end

-- As many as fit in a reply. They are read in growing pieces, since each may be large.
local function read_items(job, first, count)
  local found = {}
  repeat
    local from = first + #found
    local last = math.min(from + #found + 2, first + count - 1)
    local piece = counted(call('LRANGE', job_key(job, 'items'), from, last))
    for _, item in ipairs(piece) do found[#found + 1] = item end
  until #piece == 0 or #found == count or reply_bytes >= FULL_REPLY
  return found
end

function op.next_items(id)
  local job = get_job(id)
  local room = job and room_for_items(job) or 0
  if room > 0 then room = math.min(room, items_that_fit(job)) end
  if room == 0 then return false end
  local items = read_items(job, 0, room + 2) -- two more, to see what the prompts share
  return { call('GET', job_key(job, 'spec')), job.admitted, items, math.min(room, #items), job.total }
end

function op.peek_items(id, first, count)
  local job = get_job(id)
  if not job or first < job.admitted then return job and {} end
  return read_items(job, first - job.admitted, count)
end

function op.admit(id, first, roots)
  local job = get_job(id)
  if not job or job.admitted ~= first or job.status == 'cancelled' then return false end
  call('LTRIM', job_key(job, 'items'), #roots, -1)
  admit(job, roots)
  return true
end

local function pause(job, cause, kind)
  if job.status ~= 'running' and job.status ~= 'queued' then return end
  job.status, job.cause, job.pause_kind, job.paused_at, job.news = 'paused', cause, kind, now, true
  save_job(job)
end

-- A pause for the tenant's budget ends by itself, so any other cause takes its place.
function op.pause(id, cause, kind)
  local job = get_job(id) or {}
  if job.status ~= 'paused' or job.pause_kind ~= 'tenant' then return pause(job, cause, kind) end
  job.cause, job.pause_kind, job.news = cause, kind, true
  tenants.forget_pause(job)
  save_job(job)
end

-- A run whose call does not fit the budget waits while cheaper calls go on. The job pauses when none are left, when
-- many runs wait, or when the money is all but gone.
local function pause_if_budget_exhausted(job)
  if job.starved == 0 or not job.cap then return end
  local still = (job.held or 0) == 0 and queued_in(job) == 0
  local idle = still and job.running == 0 and room_for_items(job) == 0
  local quiet = still and now - (job.granted_at or job.made) > 5000
  if idle or quiet or job.starved >= SMALL_JOB or left(job) <= job.cap * 0.05 then pause(job, 'budget') end
end

local function requeue_all(job, part)
  for _, id in ipairs(call('SMEMBERS', job_key(job, part))) do requeue(get_run(id), job) end
end

-- By walking the subtree, so that halting each item of a batch does not look at all the others.
local function requeue_below(run, job)
  if not run then return end -- it has moved to the history
  if run.parked or run.starved then requeue(run, job) end
  for _, id in ipairs(call('LRANGE', 'fleet:kids:' .. run.id, 0, -1)) do requeue_below(get_run(id), job) end
end

-- `cap` is a number, true for none, or nil to keep the job's.
function op.resume(id, cap)
  local job = get_job(id)
  if not job or job.ended or job.status == 'cancelled' then return end
  if cap then job.cap, job.cap_chosen = cap ~= true and cap or nil, true end
  job.paused_for, job.paused_at = now - job_clock(job), nil
  if job.status == 'paused' then job.status, job.cause, job.pause_kind, job.news = 'running', nil, nil, true end
  job.granted_at = now
  if job.tenant then tenants.forget_pause(job) end
  save_job(job)
  requeue_all(job, 'starved')
end

function op.halt(target, halt, detail, cancels_job)
  local run = get_run(target)
  local job = get_job(run and run.job or target)
  if not job then return 'unknown' end
  local whole = job.id == target
  if job.ended or (not whole and FINISHED[run.status]) then return false end
  local first = call('HSETNX', job_key(job, 'halts'), target, halt) == 1
  job.halts = true
  if whole and cancels_job then job.status, job.cause, job.news = 'cancelled', detail, true end
  save_job(job)
  if whole then
    requeue_all(job, 'parked')
    requeue_all(job, 'starved')
  elseif call('EXISTS', job_key(job, 'parked'), job_key(job, 'starved')) > 0 then
    requeue_below(run, job)
  end
  if first then signal('halts', halt) end
  end_job_if_done(job)
  return first
end

local CLOSED_AT_ONCE = 500

-- End subagents in the backlogs that a halt has caught before they began, without the trip through a worker. Gives
-- their ids, and how many of the others to skip next time, or nothing once it has looked at them all.
function op.close_unstarted(target, stop, traced, skip)
  local top = get_run(target)
  local job = get_job(top and top.job or target)
  local halt = job and call('HGET', job_key(job, 'halts'), target)
  -- To look through a whole backlog for each of many small subtrees would take quadratic time.
  if not halt or job.id ~= target and (top.tree or 0) < queued_in(job) / 2 then return false end
  for queue, lane in pairs(job.lanes) do
    local key, closed, from = job_key(job, 'backlog:' .. queue), {}, skip[queue] or 0
    local ids = call('ZRANGE', key, from, from + CLOSED_AT_ONCE - 1)
    for _, id in ipairs(ids) do
      local run = get_run(id)
      if run.joins and not (run.began or run.repair) and halt_for(run, job) == halt then
        call('ZREM', key, id)
        lane.waiting, closed[#closed + 1], run.began = lane.waiting - 1, id, now
        offer('run', id, 5 * MOVE_AFTER) -- moving costs more than ending, and their parent does not wait for it
        save_run(run)
        save_job(job)
        finish(run, job, { status = 'cancelled', stop = stop })
        if traced then call('SADD', 'fleet:owed:', id) end -- for the sweeps to hand out
      end
    end
    if #ids > 0 then return { job.id, closed, queue, from + #ids - #closed } end
  end
  return false
end

-- Gives the milliseconds that are left, if the deadline has not passed.
function op.time_out(id, halt)
  local run = get_run(id)
  if run and run.deadline and not FINISHED[run.status] then
    local job = get_job(run.job)
    local remaining = run.deadline - job_clock(job)
    if job.status == 'paused' then remaining = math.max(remaining, 1000) end
    if remaining > 0 then
      call('ZADD', 'fleet:deadlines', now + remaining, id)
      return remaining
    end
    op.halt(id, halt)
  end
  call('ZREM', 'fleet:deadlines', id)
end

function op.jobs(ids)
  local found = {}
  for i, id in ipairs(ids) do
    if reply_bytes >= FULL_REPLY then break end
    local key = 'fleet:job:' .. id
    local ok, stored = try(function() return { packed_cell(key), call('GET', key .. ':spec') or '', now } end)
    found[i] = ok and stored[1] and counted({ stored[1], stored[2] }) and stored or false
  end
  return found
end

function op.job_ids(only_open)
  return only_open and call('SMEMBERS', 'fleet:open-jobs') or call('ZRANGE', 'fleet:jobs', 0, -1)
end

function op.mark_job(id, fields)
  local job = get_job(id)
  if not job then return now end -- the history database may have it
  for name, value in pairs(fields) do job[name] = value end
  save_job(job)
end

function op.forget_job(id, moved)
  local job = get_job(id)
  if not job or not job.ended then return end
  for part in string.gmatch('spec setups halts items parked starved failed', '%S+') do
    call('UNLINK', job_key(job, part))
  end
  call('UNLINK', 'fleet:job:' .. id)
  call('ZREM', 'fleet:jobs', id)
  call('ZREM', 'fleet:to-move', 'job:' .. id)
  if not moved then call('SREM', 'fleet:owed:', id) end
  cells['fleet:job:' .. id], changed['fleet:job:' .. id], touched_jobs[id] = false, nil, nil
end
