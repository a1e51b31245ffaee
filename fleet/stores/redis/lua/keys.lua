-- program.py joins the files of this folder into one Redis function. A call carries a list of operations, and applies
-- each atomically. It may write past maxmemory, so that work in flight can finish; intake stops well before that.
--
-- Keys, each after "fleet:". A cell is a small msgpack map (see fields.lua). Everything else is opaque here.
--
--   run:ID              cell: status, lease, chord count, money
--   log:ID              list: the run's Celery message (until it finishes), its record, then one chunk a step
--   kids:ID             list: its children, in the order they were made
--   window:KEY          list: children that wait for a place in a max_concurrency window
--   job:ID              cell: status, counts, money
--   job:ID:spec         string: what was submitted
--   job:ID:setups       hash: digest -> system prompt and tools, shared by the job's runs
--   job:ID:halts        hash: run or job id -> the order to end it
--   job:ID:items        list: inputs of a batch that have no run yet
--   job:ID:backlog:Q    sorted set: ready runs that have no message in queue Q yet, earlier items first
--   job:ID:parked       set: runs that wait for something from outside
--   job:ID:starved      set: runs that wait for a larger budget
--   job:ID:failed       set: runs that ended in any way but done, until they move to the history
--   jobs                sorted set: every job, by the time it was made
--   open-jobs           set: jobs that have not ended
--   celery:LIST         list: Celery's messages. kombu keeps its other keys and channels under the same prefix
--   sent:LIST           sorted set: runs whose message went to that Celery list and was not claimed yet
--   lists               set: the Celery lists that have such runs
--   deadlines           sorted set: runs by the time they must end
--   declined            sorted set: runs that a worker could not run, by when they were last looked at
--   workers             sorted set: workers by the end of their lease
--   worker-info         hash: worker -> what it serves
--   held:WORKER         hash: run -> lease token
--   owed:WORKER         set: finished runs whose spans have not been exported
--   pulse               cell: when any worker was last heard from, when the last sweep ran, and the lanes' widths
--   out-of-memory       string, which expires: Redis has refused a worker's write; see space.lua
--   space               cell: the memory set aside for each worker's runs, and the size of small jobs' runs
--   permits:TOOL        sorted set: the calls of a tool with a limit on concurrency, in order of arrival
--   table:NAME          hash: a table of small shared facts

local call = redis.call
local op, tenants, conversations, repairs = {}, {}, {}, {}

-- Locals outlive a call, so all that belongs to one is here, and `begin_call` sets it afresh.
local channel, me, now, reply_bytes, errors, signals, touched_jobs
local cells, changed -- read once a call and written once at its end, however many operations touch them
local memo -- what the other files remember until the call ends

local function begin_call(arguments)
  local clock = call('TIME')
  channel, me, now = arguments[1], arguments[2], clock[1] * 1000 + math.floor(clock[2] / 1000)
  reply_bytes, errors, signals, touched_jobs, cells, changed, memo = 0, {}, {}, {}, {}, {}, {}
end

local function memo_table(name)
  memo[name] = memo[name] or {}
  return memo[name]
end

local function cell(key)
  local found = cells[key]
  if found == nil then
    local packed = call('GET', key)
    found = packed and cmsgpack.unpack(packed)
    cells[key] = found
  end
  return found
end

local function packed_cell(key) return changed[key] and cmsgpack.pack(cells[key]) or call('GET', key) end

local function get_run(id) return cell('fleet:run:' .. id) end
local function get_job(id) return cell('fleet:job:' .. id) end

local function save_run(run)
  local key = 'fleet:run:' .. run.id
  cells[key], changed[key], run.moving = run, true, nil
end

local function save_job(job)
  local key = 'fleet:job:' .. job.id
  cells[key], changed[key], touched_jobs[job.id], job.moving = job, true, job, nil
end

local function job_key(job, part) return 'fleet:job:' .. job.id .. ':' .. part end

local function history() return cell('fleet:history') end

local MOVE_AFTER = 2000 -- results are mostly read at once, which costs less from Redis

-- Offer a run or a job to history.lua, which checks whether it can move.
local function offer(kind, id, delay)
  if history() then call('ZADD', 'fleet:to-move', 'NX', now + (delay or MOVE_AFTER), kind .. ':' .. id) end
end

local function signal(topic, message) signals[#signals + 1] = { channel .. topic, message } end

local FINISHED = { done = true, stopped = true, failed = true, timeout = true, cancelled = true }

-- A reply stays in Redis's memory until it has crossed the network, so reading stops once this much has been read.
local FULL_REPLY = 2 ^ 20

local function counted(strings)
  for _, each in ipairs(strings) do reply_bytes = reply_bytes + #each end
  return strings
end

local function describe(err) return type(err) == 'table' and err.err or tostring(err) end

-- For a piece of work on one job among others, so that an error in it stops only that piece.
local function try(work, ...)
  local ok, result = pcall(work, ...)
  if not ok then errors[#errors + 1] = describe(result) end
  return ok, result
end
