-- Workers' leases, and the sweep that finds what was lost. All times are Redis's own.

local MOST_AT_ONCE = 2000
local SWEEP_EVERY = 1 / 9 -- of a lease
local IN_TRANSIT = 0.3 -- of a lease: how long a message may be out of its list before it counts as lost

local function recover(id, crashed)
  local run = get_run(id)
  take_back(run, get_job(run.job), crashed)
end

local function reap_worker(worker, report, crashed)
  for _, id in ipairs(call('HKEYS', 'fleet:held:' .. worker)) do
    if try(recover, id, crashed) then report.recovered = report.recovered + 1 end
  end
  call('DEL', 'fleet:held:' .. worker) -- what is left in it is damaged
  if ledger().promised[worker] then ledger().promised[worker], changed['fleet:space'] = nil, true end
  call('ZREM', 'fleet:workers', worker)
  call('HDEL', 'fleet:worker-info', worker)
  if call('EXISTS', 'fleet:owed:' .. worker) == 1 then
    call('SUNIONSTORE', 'fleet:owed:', 'fleet:owed:', 'fleet:owed:' .. worker)
    call('DEL', 'fleet:owed:' .. worker)
  end
end

local function resend(id, list, report, lease)
  local run = get_run(id)
  if not run.missed then
    run.missed = now
  elseif now - run.missed > IN_TRANSIT * lease then
    local message = call('LINDEX', 'fleet:log:' .. id, 0)
    call('RPUSH', CELERY .. list, message)
    redis.pcall('LREM', list, -1, message) -- Fleet 0.1.0 sent it there, with no prefix
    run.missed, report.resent = nil, report.resent + 1
  end
  save_run(run)
end

-- A list is first in, first out. If it is shorter than the set of runs sent to it, the oldest are not in it.
local function resend_lost(list, report, lease)
  local key = 'fleet:sent:' .. list
  local count = call('ZCARD', key)
  local missing = math.min(count - call('LLEN', CELERY .. list), MOST_AT_ONCE)
  if count == 0 then call('SREM', 'fleet:lists', list) end
  if missing <= 0 then return end
  for _, id in ipairs(call('ZRANGE', key, 0, missing - 1)) do try(resend, id, list, report, lease) end
end

-- Send a declined run again if a live worker has not tried it. Otherwise it waits, and in the end fails.
local function offer_again(id, lease)
  local run = get_run(id)
  if not (run and run.parked and run.declined) then return call('ZREM', 'fleet:declined', id) end
  local job, declined = get_job(run.job), run.declined
  local untried, served = has_untried_worker(run.queue, declined.by)
  if served and not untried then declined.waited = declined.waited + math.min(now - declined.checked, lease) end
  job.declined, job.declined_until = declined.reason, now + lease
  set_aside(run, job)
  if declined.waited >= (declined.patience or math.huge) then
    op.halt(id, cmsgpack.pack({ id, declined.reason, 'failed', 'error' }))
  end
  if untried or not declined.patience or halt_for(run, job) then
    call('ZREM', 'fleet:declined', id)
    wake(run, job)
  end
end

local function look_at_job(id, report)
  local job = get_job(id)
  if job.fault or job.no_room then save_job(job) end -- so that its runs are sent again
  pause_if_budget_exhausted(job)
  if job.batch and wants_items(job) then table.insert(report.wanting_items, id) end
end

local function sweep(report, lease, pulse)
  for _, worker in ipairs(call('ZRANGEBYSCORE', 'fleet:workers', '-inf', now)) do
    try(reap_worker, worker, report, true)
  end
  for _, list in ipairs(call('SMEMBERS', 'fleet:lists')) do try(resend_lost, list, report, lease) end
  for _, id in ipairs(call('ZRANGE', 'fleet:declined', 0, MOST_AT_ONCE - 1)) do try(offer_again, id, lease) end
  try(tenants.sweep)
  report.overdue = call('ZRANGEBYSCORE', 'fleet:deadlines', '-inf', now, 'LIMIT', 0, MOST_AT_ONCE)
  local jobs = call('SSCAN', 'fleet:open-jobs', pulse.cursor or 0, 'COUNT', MOST_AT_ONCE)
  pulse.cursor = jobs[1]
  for _, id in ipairs(jobs[2]) do try(look_at_job, id, report) end
  report.unexported = call('SPOP', 'fleet:owed:', MOST_AT_ONCE)
  if #report.unexported > 0 then call('SADD', 'fleet:owed:' .. me, unpack(report.unexported)) end
end

function op.beat(info, lease)
  local pulse = cell('fleet:pulse') or { heard = now, swept = 0 }
  -- If nobody was heard for a while, Redis itself may have been away. That must count against no one.
  if math.abs(now - pulse.heard) > lease / 3 then
    -- To a newcomer the silence more likely means that there were no workers, so it waits for them less long.
    local least = now + (call('HEXISTS', 'fleet:worker-info', me) == 1 and lease or lease / 3)
    local leases = call('ZRANGE', 'fleet:workers', 0, -1, 'WITHSCORES')
    for i = 1, #leases, 2 do
      call('ZADD', 'fleet:workers', math.floor(math.min(math.max(leases[i + 1], least), now + lease)), leases[i])
    end
  end
  call('ZADD', 'fleet:workers', now + lease, me)
  local is_new = call('HSETNX', 'fleet:worker-info', me, info) == 1
  local report = { recovered = 0, resent = 0, overdue = {}, wanting_items = {}, unexported = {} }
  if math.abs(now - pulse.swept) >= SWEEP_EVERY * lease then
    pulse.swept = now
    try(sweep, report, lease, pulse)
  end
  if is_new or pulse.swept == now then pulse.widths = measure_lanes() end
  pulse.heard = now
  cells['fleet:pulse'], changed['fleet:pulse'] = pulse, true
  report.errors, report.info_denied = errors, memory_info() == ''
  return cmsgpack.pack(report)
end

-- For a worker that is too busy to send its own heartbeat.
function op.renew(lease) call('ZADD', 'fleet:workers', 'XX', now + lease, me) end

function op.held() return call('HGETALL', 'fleet:held:' .. me) end

function op.retire(worker, crashed) reap_worker(worker, { recovered = 0 }, crashed) end

function op.recall(job_id)
  local job, ids = get_job(job_id), {}
  if not job or job.status ~= 'cancelled' then return ids end
  for _, worker in ipairs(call('ZRANGEBYSCORE', 'fleet:workers', '-inf', now)) do
    for _, id in ipairs(worker ~= me and call('HKEYS', 'fleet:held:' .. worker) or {}) do
      if get_run(id).job == job_id then take_back(get_run(id), job, false) end
    end
  end
  for _, list in ipairs(call('SMEMBERS', 'fleet:lists')) do
    for _, id in ipairs(call('ZRANGE', 'fleet:sent:' .. list, 0, -1)) do
      if get_run(id).job == job_id then
        call('LREM', CELERY .. list, 0, call('LINDEX', 'fleet:log:' .. id, 0))
        ids[#ids + 1] = id
      end
    end
  end
  return ids
end

function op.spans_sent(ids) call('SREM', 'fleet:owed:' .. me, unpack(ids)) end

function op.workers()
  local found = {}
  for _, worker in ipairs(call('ZRANGEBYSCORE', 'fleet:workers', now, '+inf')) do
    local info = call('HGET', 'fleet:worker-info', worker)
    if info then found[#found + 1] = { info, call('HLEN', 'fleet:held:' .. worker) } end
  end
  return found
end
