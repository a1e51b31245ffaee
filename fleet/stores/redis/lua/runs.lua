-- A run's life: made, claimed, stepped, left, finished.

local function halt_for(run, job)
  if not job.halts then return false end
  local ids = { run.id }
  for i = #run.lineage, 1, -1 do ids[#ids + 1] = run.lineage[i] end
  ids[#ids + 1] = job.id
  for _, halt in ipairs(call('HMGET', job_key(job, 'halts'), unpack(ids))) do
    if halt then return halt end
  end
  return false
end

-- The time by which a job's deadlines are kept. It stands still while the job is paused.
local function job_clock(job) return (job.paused_at or now) - (job.paused_for or 0) end

local function wants_items(job) return room_for_items(job) > 0 or tiers.want_next(job) end

local function commit_result(run, job, job_ended)
  return {
    allowance(job) or false,
    halt_for(run, job), job.status == 'paused', run.hold or false, run.refused_by or false, run.broke or false,
    run.joining or 0, is_watched(job), job.batch and wants_items(job), job_ended or false, is_small(job),
    run.shed or false, run.inbox and not run.escrow or false,
  }
end

-- `new` holds the cell's first fields, with `log`: the message, the record and the first chunk.
local function make_run(new, job, lineage)
  call('RPUSH', 'fleet:log:' .. new.id, unpack(new.log))
  job.open, job.runs = job.open + 1, job.runs + 1
  new.log, new.job, new.lineage, new.status = nil, job.id, lineage, 'queued'
  new.place, new.made = job.runs % ITEM, now
  save_run(new)
  return new
end

local function start_child(run, parent, job)
  local size = run.window_size
  if run.joins then parent.joining = (parent.joining or 0) + 1 end
  if run.background then job.background = job.background + 1 end
  if size then parent.windows = parent.windows or {} end
  if size and (parent.windows[run.window] or 0) >= size then
    call('RPUSH', 'fleet:window:' .. run.window, run.id)
  elseif not run.resident then
    if size then parent.windows[run.window] = (parent.windows[run.window] or 0) + 1 end
    enqueue(run, job)
  end
end

local function spawn(parent, job, children)
  call('LLEN', 'fleet:kids:' .. parent.id) -- if that key is damaged, fail before making runs that nothing lists
  local lineage, made = { unpack(parent.lineage) }, {}
  lineage[#lineage + 1] = parent.id
  local ancestors, room = {}, math.huge
  for i, id in ipairs(lineage) do
    ancestors[i] = get_run(id)
    local most = math.min(ancestors[i].max_runs or math.huge, job.max_runs)
    room = math.min(room, most - (ancestors[i].tree or 1))
  end
  for _, new in ipairs(children) do
    if not get_run(new.id) and #made < room then
      local run = make_run(new, job, lineage)
      run.item, made[#made + 1] = parent.item, run.id
      run.awaited = not run.background and (parent.awaited or not run.joins) or nil
      start_child(run, parent, job)
    end
  end
  for first = 1, #made, 1000 do -- Lua can unpack only so many
    call('RPUSH', 'fleet:kids:' .. parent.id, unpack(made, first, math.min(first + 999, #made)))
  end
  for _, ancestor in ipairs(ancestors) do
    ancestor.tree = (ancestor.tree or 1) + #made
    save_run(ancestor)
  end
end

-- For a flag of a run that its job counts.
local function set_counted(run, job, flag, value)
  if (value and true or nil) == run[flag] then return end
  run[flag], job[flag] = value and true or nil, (job[flag] or 0) + (value and 1 or -1)
end

local function end_lease(run, job)
  call('HDEL', 'fleet:held:' .. run.worker, run.id)
  if run.promise then promise(run, 0) end
  if run.placed then tenants.give_up_place(run, job) end
  set_counted(run, job, 'stalled', false)
  set_counted(run, job, 'asking', false)
  job.running, run.excused = job.running - 1, nil
end

local function revoke_lease(run, job)
  settle(run, job, true)
  end_lease(run, job)
  run.token = nil
end

-- The holder is gone, or has given up, without saying what became of its call.
local function take_back(run, job, crashed)
  if crashed and not (run.excused or run.stalled) then run.crashes = (run.crashes or 0) + 1 end
  revoke_lease(run, job)
  enqueue(run, job)
end

local function end_job_if_done(job, tracer)
  if tiers.are_due(job) then return false end
  if job.open > 0 or job.ended or not (job.status == 'cancelled' or job.sealed and job.admitted == job.total) then
    return false
  end
  if job.status ~= 'cancelled' then job.status, job.cause = job.outcome or 'done', nil end
  job.ended, job.news = now, true
  call('SREM', 'fleet:open-jobs', job.id)
  offer('job', job.id)
  if job.tenant then tenants.count_job(job, -1) end
  if job.notify then notify_end(job) end
  if job.batch then call('SADD', 'fleet:owed:' .. (tracer or ''), job.id) end
  return true
end

-- The chord: a child gives up its place in the window and is counted, and the last one wakes the body.
local function join(run, parent, job)
  if run.window then
    local key = 'fleet:window:' .. run.window
    -- Under a halt the whole window goes at once, since none of it will do any work.
    local next_ones = call('LPOP', key, halt_for(parent, job) and LANE or 1) or {}
    for _, id in ipairs(next_ones) do enqueue(get_run(id), job) end
    local open = parent.windows[run.window] + #next_ones - 1
    parent.windows[run.window], run.window = open > 0 and open or nil, nil
  end
  parent.joining = parent.joining - 1
  save_run(parent)
  if parent.joining == 0 then wake(parent, job) end
end

local function finish(run, job, step)
  local log = 'fleet:log:' .. run.id
  run.status, run.ended, run.stop_at = step.status, now, call('RPUSH', log, step.stop) - 1
  local message = run.inbox and call('LINDEX', log, 0)
  call('LSET', log, 0, '')
  mark_step(run, job, run.stop_at + 1)
  offer('run', run.id)
  if run.status ~= 'done' then call('SADD', job_key(job, 'failed'), run.id) end
  job.open, job.stops = job.open - 1, (job.stops or 0) + 1
  if job.weighed then weigh(run, job) end
  if run.deadline then call('ZREM', 'fleet:deadlines', run.id) end
  if run.background then job.background = job.background - 1 end
  if run.watcher then signal('worker:' .. run.watcher, run.id) end
  if step.traced then call('SADD', 'fleet:owed:' .. me, run.id) end
  if run.declined then call('ZREM', 'fleet:declined', run.id) end
  run.watcher, run.rung, run.crashes, run.declined = nil, nil, nil, nil
  if (run.joining or 0) == 0 then run.windows = nil end
  if run.joins then join(run, get_run(run.lineage[#run.lineage]), job) end
  if #run.lineage == 0 then
    job.finished, job.failed, job.news = job.finished + 1, job.failed + (run.status == 'done' and 0 or 1), true
    if not job.batch or tiers.finish(run, job) then
      job.outcome = ({ failed = 'failed', timeout = 'cancelled' })[run.status]
    end
  end
  if message then conversations.go_on(run, job, message) end
  return end_job_if_done(job, step.traced and me)
end

local function park(run, job)
  run.status, run.parked = 'waiting', true
  call('SADD', job_key(job, 'parked'), run.id)
  save_run(run)
end

-- Keep a run that this worker cannot run out of the queue until the next sweep.
local function set_aside(run, job)
  park(run, job)
  save_job(job)
  run.declined.checked = now
  call('ZADD', 'fleet:declined', now, run.id)
end

local function leave(run, job, how)
  local wanted = run.rung or halt_for(run, job)
  if how == 'return' or (how == 'join' and (run.rung or (run.joining or 0) == 0)) or (how ~= 'join' and wanted) then
    return enqueue(run, job)
  end
  run.status = 'waiting'
  if how == 'park' then
    if run.declined then call('ZREM', 'fleet:declined', run.id) end
    park(run, job)
  elseif how == 'starve' then
    if (job.cap or math.huge) > (run.starved_at or 0) then return enqueue(run, job) end -- it was raised meanwhile
    run.starved, job.starved = true, job.starved + 1
    call('SADD', job_key(job, 'starved'), run.id)
  end
end

local SUSPECT_AFTER = 2 -- as in engine/quarantine.py

-- With `from`, the log leaves out the chunks before that one.
local function contents(run, job, from)
  local setup = run.setup and call('HGET', job_key(job, 'setups'), run.setup) or false
  local money = cmsgpack.pack({ run.status, run.spend or {}, run.presumed or 0 })
  counted({ setup or nil })
  local log = call('LRANGE', 'fleet:log:' .. run.id, from or 1, -1)
  if from then table.insert(log, 1, call('LINDEX', 'fleet:log:' .. run.id, 1)) end
  return { counted(log), setup, money }
end

function op.claim(id, token, lease)
  local run = get_run(id)
  if not run then return false end
  local job = get_job(run.job)
  if not (run.status == 'running' and run.token == token) then
    if run.status ~= 'queued' or not (run.list or run.resident and not (run.background and run.worker)) then
      return false
    end
    if run.list then
      call('ZREM', 'fleet:sent:' .. run.list, id)
      job.lanes[run.queue].sent = job.lanes[run.queue].sent - 1
      run.list, run.missed = nil, nil
      if job.tenant then tenants.claimed(run, job) end
      if job.status == 'paused' then return enqueue(run, job) end
      if not run.began and is_guarded() and runs_that_fit(run, job) == 0 and not halt_for(run, job) then
        job.no_room = true
        return enqueue(run, job)
      end
    end
    local declined = run.declined
    if declined and declined.patience and declined.by[me] and not halt_for(run, job) then return set_aside(run, job) end
    -- Whoever holds a run must be able to expire, even if it has been swept away once.
    memo.registered = memo.registered or call('ZADD', 'fleet:workers', 'NX', now + lease, me)
    call('HSET', 'fleet:held:' .. me, id, token)
    run.status, run.token, run.worker, run.step, run.rung, run.shed = 'running', token, me, 0, nil, nil
    run.began, run.excused = run.began or now, (run.crashes or 0) >= SUSPECT_AFTER or nil
    job.running = job.running + 1
    if is_guarded() then promise(run, expected_size(job) - (run.size or 0)) end
    if job.status == 'queued' then job.status, job.began = 'running', now end
    save_run(run)
    save_job(job)
  end
  local specs = memo_table('specs')
  specs[job.id] = specs[job.id] or call('GET', job_key(job, 'spec'))
  return { contents(run, job, run.checkpoint), specs[job.id], commit_result(run, job), run.crashes or 0 }
end

function op.commit(id, token, number, step)
  local run = get_run(id)
  if not run or run.token ~= token or number > run.step + 1 then return false end
  local job = get_job(run.job)
  if number <= run.step then return commit_result(run, job) end -- sent again after a lost reply
  if run.status ~= 'running' then return false end
  save_run(run)
  save_job(job)
  run.step, run.refused_by, run.broke = number, nil, nil
  if step.shed and not run.resident and (step.shed == 'always' or not run.awaited) then run.shed = true end
  if run.declined and not run.declined.by[me] then run.declined.waited = 0 end
  run.excused, run.cap = step.excused, step.cap or run.cap
  run.max_runs = step.max_runs or run.max_runs
  if step.job and not job.respecified then
    call('SET', job_key(job, 'spec'), step.job.spec)
    job.respecified, job.max_runs, memo.specs = true, step.job.max_runs, nil
    if not job.cap_chosen then job.cap = step.job.cap end
  end
  if step.progress then run.crashes = nil end
  local chunks = step.chunk and call('RPUSH', 'fleet:log:' .. id, step.chunk)
  -- A checkpoint knows nothing of what was appended from outside during this lease.
  if step.checkpoint and not run.rung then run.checkpoint = chunks - 1 end
  if job.weighed then run.bytes = (run.bytes or 0) + #(step.chunk or '') + #(step.stop or '') end
  if run.promise or run.size then count_step(run, job, step) end
  if step.setup then
    run.setup = step.setup[1]
    call('HSETNX', job_key(job, 'setups'), step.setup[1], step.setup[2])
  end
  if step.timeout and not run.deadline then
    run.deadline = job_clock(job) + step.timeout
    call('ZADD', 'fleet:deadlines', now + step.timeout, id)
  end
  if step.settle then settle(run, job, step.presume) end
  if step.spend then charge(run, job, step.spend) end
  if step.children then spawn(run, job, step.children) end
  put_rows(step.rows)
  if run.inbox and step.rows then
    local unread = call('HLEN', 'fleet:table:inbox:' .. id)
    run.inbox = unread > 0 and unread or nil
  end
  if step.idle and run.placed and not run.hold then tenants.give_up_place(run, job) end
  if step.reserve and job.status ~= 'paused' and not run.shed and not halt_for(run, job) then
    if not job.tenant or tenants.take_place(run, job) then reserve(run, job, unpack(step.reserve)) end
    if run.broke then run.starved_at = job.cap end
  end
  set_counted(run, job, 'stalled', step.throttled and not (step.reserve and run.hold))
  set_counted(run, job, 'asking', step.asking)
  if (step.chunk or step.setup) and not step.stop then mark_step(run, job, chunks) end
  if not step.next then return commit_result(run, job) end
  end_lease(run, job)
  run.queue = step.queue or run.queue
  if step.next == 'finish' then return commit_result(run, job, finish(run, job, step)) end
  leave(run, job, step.next)
  return commit_result(run, job)
end

local function leased(id, token)
  local run = get_run(id)
  return run and run.status == 'running' and run.token == token and run
end

function op.release(id, token)
  local run = leased(id, token)
  if run then take_back(run, get_job(run.job), false) end
end

-- A worker's first refusal sends the run straight on, since the next message goes to whoever has waited longest.
-- Without `patience`, the run is kept if every other worker has declined it too.
function op.decline(id, token, reason, patience)
  local run = leased(id, token)
  if not run then return true end
  local job, declined = get_job(run.job), run.declined or { by = {}, waited = 0 }
  local again = declined.by[me]
  run.declined, declined.by[me], declined.reason, declined.patience = declined, true, reason, patience
  save_run(run)
  if not patience and not has_untried_worker(run.queue, declined.by) then return false end
  revoke_lease(run, job)
  if again then set_aside(run, job) else enqueue(run, job) end
  return true
end

function op.halt_as(id, token, order) return leased(id, token) and op.halt(unpack(order)) end

function op.append(id, key, chunk, rows)
  local run = get_run(id)
  if not run or run.moved then return now end -- the history database may have it
  if run.keys and run.keys[key] then return false end
  local job = get_job(run.job)
  run.keys = run.keys or {}
  run.keys[key] = true
  call('RPUSH', 'fleet:log:' .. id, chunk)
  put_rows(rows)
  save_run(run)
  if run.marks and not job.ended then mark_step(run, job) end
  wake(run, job)
  return true
end
