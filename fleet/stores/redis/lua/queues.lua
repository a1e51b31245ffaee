-- From ready runs to Celery messages.
--
-- This is fair queuing. A job's lane is its share of a queue: it may have so many messages there, and sends another as
-- each is claimed. So jobs of one priority take turns, whatever their sizes, and a paused job sends nothing.

local LANE, WIDEST_LANE = 256, 3072 -- Lua can unpack only so many
local LANE_PER_WORKER = 128 -- a worker takes 64 messages at once, and the next 64 should be waiting
local ITEM = 2 ^ 26 -- a backlog's score is the item's number times this, plus the run's place in the job
local RANK, BEGUN = 2 ^ 48, 16 -- ... less its rank times this
local CELERY = 'fleet:celery:' -- kombu's global_keyprefix, before the name of each list

local function lane_of(job, queue)
  job.lanes[queue] = job.lanes[queue] or { sent = 0, waiting = 0 }
  return job.lanes[queue]
end

local function live_workers()
  if not memo.workers then
    local flat = call('HGETALL', 'fleet:worker-info')
    memo.workers = {}
    for i = 1, #flat, 2 do memo.workers[flat[i]] = cmsgpack.unpack(flat[i + 1]) end
  end
  return memo.workers
end

-- Whether a worker that is not among those who `tried` serves the queue, and whether any does.
local function has_untried_worker(queue, tried)
  local untried, served = false, false
  for id, worker in pairs(live_workers()) do
    for _, name in ipairs(worker.queues) do
      if name == queue then untried, served = untried or not tried[id], true end
    end
  end
  return untried, served
end

-- Lanes widen with the workers that serve them, or each worker would get fewer messages for a round trip.
local function measure_lanes()
  local widths = {}
  for _, worker in pairs(live_workers()) do
    local share = math.min(math.ceil(worker.concurrency / 4), LANE_PER_WORKER)
    for _, queue in ipairs(worker.queues) do widths[queue] = math.min((widths[queue] or 0) + share, WIDEST_LANE) end
  end
  return widths
end

local function width_of(queue)
  local pulse = cell('fleet:pulse')
  return math.max(pulse and pulse.widths and pulse.widths[queue] or 0, LANE)
end

local function enqueue(run, job)
  run.status = 'queued'
  if run.placed then tenants.give_up_place(run, job) end
  save_run(run)
  save_job(job)
  -- A resident run is picked up by whoever holds its parent. A background one may have no parent left.
  if run.resident and not run.background then return end
  local lane = lane_of(job, run.queue)
  lane.waiting = lane.waiting + 1
  table.insert(memo_table(lane), run) -- the runs that became ready in this call
end

local function requeue(run, job)
  if run.starved or run.parked then call('SREM', job_key(job, run.starved and 'starved' or 'parked'), run.id) end
  if run.starved then job.starved = job.starved - 1 end
  run.starved, run.parked = nil, nil
  enqueue(run, job)
end

-- Wake a run that waits, unless it waits for money. If it is held, it comes straight back when it next leaves.
local function wake(run, job)
  if run.status == 'waiting' and not run.starved then return requeue(run, job) end
  run.rung = run.status == 'running' or nil
  save_run(run)
end

local function is_small(job)
  local one_of_many = job.tenant and tenants.get(job.tenant).open > SMALL_JOB
  return job.open + job.total - job.admitted <= SMALL_JOB and job.priority >= 0 and not one_of_many
end

-- A queue has five lists, named as kombu names its priorities'. cluster/celery/transport.py reads them in order.
-- A run that was shed may be shed again, so it must never go before one that a parent in memory waits for.
local function list_for(run, job, queue)
  if run.shed or run.awaited and job.priority < 0 then return queue .. '\6\0226' end
  if job.priority > 0 then return queue .. '\6\22' .. (is_small(job) and 1 or 3) end
  return is_small(job) and queue or queue .. '\6\22' .. (job.priority == 0 and 6 or 9)
end

-- A run that has begun goes to the head of the list, so that a parent does not wait behind later items' children.
-- So does one whose parent waits in memory.
-- Its mark is negative to keep the marks in the list's order.
local function send(runs, job, queue)
  local lists = {}
  for _, run in ipairs(runs) do
    local list, first = list_for(run, job, queue), (run.began or run.awaited) and not run.shed
    local to, message = lists[list] or { messages = {}, marks = {} }, call('LINDEX', 'fleet:log:' .. run.id, 0)
    lists[list], memo.pushed = to, (memo.pushed or 0) + 1
    if first then call('RPUSH', CELERY .. list, message) else to.messages[#to.messages + 1] = message end
    to.marks[#to.marks + 1] = string.format('%d', (first and -1 or 1) * (now * 1000 + memo.pushed))
    to.marks[#to.marks + 1] = run.id
  end
  for list, to in pairs(lists) do
    if #to.messages > 0 then call('LPUSH', CELERY .. list, unpack(to.messages)) end
    call('ZADD', 'fleet:sent:' .. list, unpack(to.marks))
    call('SADD', 'fleet:lists', list)
  end
  if job.tenant then tenants.sent(runs, job, queue) end
  for _, run in ipairs(runs) do
    run.list = list_for(run, job, queue)
    save_run(run)
  end
end

-- Runs that have begun go first. When memory is short so do deeper ones, since their parents hold some.
local function hold_back(runs, job, key)
  for _, run in ipairs(runs) do
    local rank = run.began and BEGUN or job.no_room and math.min(#run.lineage, BEGUN - 2) or 0
    if run.awaited and not job.no_room then rank = BEGUN + 1 end
    call('ZADD', key, string.format('%d', run.item * ITEM + run.place - rank * RANK), run.id)
  end
end

-- For a job that was refused a start for want of memory: how many of the runs in this backlog may be sent.
local function room_in_memory(job, lane, key)
  local first = call('ZRANGEBYSCORE', key, string.format('%d', (1 - BEGUN) * RANK), '+inf', 'LIMIT', 0, 1)[1]
  if not first then return math.huge end
  local fit = runs_that_fit(get_run(first), job)
  if fit > LANE + lane.sent then job.no_room = nil end
  return call('ZCOUNT', key, '-inf', string.format('%d', (1 - BEGUN) * RANK)) + math.max(fit - lane.sent, 0)
end

local function feed_lane(job, queue, lane, most)
  local key, new, ready = job_key(job, 'backlog:' .. queue), memo[lane] or {}, {}
  local taken = lane.sent + (job.status == 'cancelled' and 0 or job.stalled)
  local room = job.status == 'paused' and 0 or math.min(width_of(queue) - taken, most)
  memo[lane] = nil
  if job.no_room then
    hold_back(new, job, key)
    new, room = {}, math.min(room, room_in_memory(job, lane, key))
  end
  if lane.waiting == #new and #new <= room then
    ready = new
  else
    hold_back(new, job, key)
    local popped = room > 0 and call('ZPOPMIN', key, room) or {}
    for i = 1, #popped, 2 do
      local ok, run = try(get_run, popped[i])
      if ok and run then ready[#ready + 1] = run else lane.waiting = lane.waiting - 1 end
    end
  end
  if #ready > 0 and not try(send, ready, job, queue) then
    hold_back(ready, job, key)
    error(errors[#errors], 0)
  end
  lane.sent, lane.waiting = lane.sent + #ready, lane.waiting - #ready
  if lane.sent + lane.waiting == 0 then job.lanes[queue] = nil end
end

-- Runs that Redis refuses to queue stay in the backlog. The job's status says why, and each sweep tries again.
local function feed(job)
  job.fault = nil
  if job.no_room and (job.status == 'cancelled' or not next(job.lanes) or not is_guarded()) then
    job.no_room, job.full = nil, nil
  end
  for queue, lane in pairs(job.lanes) do
    local takes_turns = job.tenant and job.status ~= 'cancelled' -- its tenant sends its runs
    if not try(feed_lane, job, queue, lane, takes_turns and 0 or math.huge) then job.fault = errors[#errors] end
    if takes_turns and lane.waiting > 0 and job.status ~= 'paused' then tenants.line_up(job, queue) end
  end
end

local function queued_in(job)
  local count = 0
  for _, lane in pairs(job.lanes) do count = count + lane.sent + lane.waiting end
  return count
end

-- How many more items of a batch may start. Started items come first, for workers and for money.
local function room_for_items(job)
  if job.admitted == job.total or (job.status ~= 'running' and job.status ~= 'queued') then return 0 end
  local most, queued = job.window, queued_in(job)
  if job.cap and job.last_hold ~= 0 then
    local known = job.finished > 0 and (job.spent or 0) > 0
    local each = known and 2 * job.spent / job.finished or (job.economy and 1 or 2) * (job.last_hold or 1e8)
    -- These wait for a person, perhaps for days.
    local idle = job.starved + (job.asking or 0) + call('SCARD', job_key(job, 'parked'))
    most = math.min(most, math.max(math.floor(left(job) / each), 1) + idle)
  end
  local room = math.min(most - (job.admitted - job.finished), width_of(job.queue or '') - queued - job.stalled)
  if room < 32 and queued > 0 then return 0 end -- wait until it is worth a round trip
  return math.max(math.min(room, job.total - job.admitted), 0)
end
