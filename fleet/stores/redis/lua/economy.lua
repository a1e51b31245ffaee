-- Economy mode: turns that wait for one of the provider's batches.
--
-- A deferred run's money moves from its hold to an escrow, which no crash or cancel gives up. Only delivery does, in
-- the same operation that charges for the reply. A pool is the turns of one job that can share a batch.
--
--   pools               set: the pools that have turns waiting or sent
--   pool:NAME           cell: its job, the worker that tends it, its batches
--   pool:NAME:waiting   list: runs whose turn is in no batch yet
--   pool:NAME:sent      hash: batch -> the turns in it
--   request:RUN         string: a waiting turn's request

local BATCH_TURNS, BATCH_BYTES = 5000, 2 ^ 24 -- far below the provider's limits, so that Redis is not held up
local GATHER_QUIET, GATHER_LONGEST = 300, 15000

local function pool_key(name, part) return 'fleet:pool:' .. name .. (part and ':' .. part or '') end

local function save_pool(name, pool) cells[pool_key(name)], changed[pool_key(name)] = pool, pool and true or nil end

local function is_wanted(run, job) return run and job and not FINISHED[run.status] and not halt_for(run, job) end

local function count_deferred(job, change)
  job.deferred = (job.deferred or 0) + change
  save_job(job)
end

local function end_escrow(run, job, presume)
  count_deferred(job, -1)
  change_held(run, job, -run.escrow.money, presume)
  run.escrow = nil
  if FINISHED[run.status] then offer('run', run.id) end
  save_run(run)
end

function op.defer(id, token, pool_facts, turn)
  local run, name = get_run(id), pool_facts.name
  if not run or run.token ~= token or not run.hold or run.escrow then return end
  run.escrow, run.hold, run.safe = { key = turn.key, facts = turn.facts, money = run.hold }, nil, nil
  save_run(run)
  local job = get_job(run.job)
  job.calls = math.max((job.calls or 0) - 1, 0)
  count_deferred(job, 1)
  call('RPUSH', 'fleet:log:' .. id, turn.chunk)
  call('SET', 'fleet:request:' .. id, turn.body)
  local pool = cell(pool_key(name)) or { job = run.job, queue = run.queue, route = pool_facts.route, batches = {} }
  if call('RPUSH', pool_key(name, 'waiting'), id) == 1 then pool.first_at = now end
  pool.last_at = now
  save_pool(name, pool)
  call('SADD', 'fleet:pools', name)
end

-- A batch goes once its job has nothing more to add to it, or has kept it waiting long enough.
local function is_due(pool, job, waiting)
  if waiting == 0 or job and job.status == 'paused' then return false end
  if not job or waiting >= BATCH_TURNS or now - pool.first_at > GATHER_LONGEST then return true end
  for _, lane in pairs(job.lanes) do
    if lane.sent > 0 then return false end
  end
  return job.running == job.stalled and room_for_items(job) == 0 and now - pool.last_at > GATHER_QUIET
end

local function tend(name, queues, found)
  local pool, waiting = cell(pool_key(name)), call('LLEN', pool_key(name, 'waiting'))
  if waiting == 0 and not next(pool.batches) then
    call('SREM', 'fleet:pools', name)
    call('DEL', pool_key(name))
    save_pool(name, false)
  elseif queues[pool.queue] then
    if not (pool.keeper and call('ZSCORE', 'fleet:workers', pool.keeper)) then
      pool.keeper = me
      save_pool(name, pool)
    end
    if pool.keeper == me then
      local job = get_job(pool.job)
      local halts = job and call('HLEN', job_key(job, 'halts')) or -1
      found[#found + 1] = { name, cmsgpack.pack(pool), waiting, is_due(pool, job, waiting), halts, now }
    end
  end
end

-- The pools that this worker tends. It takes over those of workers that have gone.
function op.pools(queues)
  local found = {}
  for _, name in ipairs(call('SMEMBERS', 'fleet:pools')) do try(tend, name, queues, found) end
  return found
end

function op.pools_of(job_id)
  local found = {}
  for _, name in ipairs(call('SMEMBERS', 'fleet:pools')) do
    local pool = cell(pool_key(name))
    if pool.job == job_id then found[#found + 1] = { name, cmsgpack.pack(pool), 0, false, 0, now } end
  end
  return found
end

-- The batch is recorded before the provider hears of it, so one that a crash interrupts can be looked for.
function op.open_batch(name, batch)
  local pool, turns, bodies, size = cell(pool_key(name)), {}, {}, 0
  if not pool or pool.keeper ~= me or pool.batches[batch] then return {} end
  local job = get_job(pool.job)
  while #turns < BATCH_TURNS and size < BATCH_BYTES do
    local id = call('LPOP', pool_key(name, 'waiting'))
    if not id then break end
    local run, body = get_run(id), call('GETDEL', 'fleet:request:' .. id)
    if is_wanted(run, job) then
      turns[#turns + 1] = { id, run.escrow.key, run.escrow.facts }
      bodies[#turns], size = { run.escrow.key, body }, size + #body
    elseif run and job then
      end_escrow(run, job, false)
    end
  end
  if #turns > 0 then
    pool.batches[batch] = { opened = now }
    save_pool(name, pool)
    call('HSET', pool_key(name, 'sent'), batch, cmsgpack.pack(turns))
  end
  return bodies
end

-- Without the provider's id, the batch is closed. False if another worker has taken the pool or closed the batch.
function op.mark_batch(name, batch, provider_id)
  local pool = cell(pool_key(name))
  if not (pool and pool.keeper == me and pool.batches[batch]) then return false end
  if provider_id then
    pool.batches[batch].id = provider_id
  else
    pool.batches[batch] = nil
    call('HDEL', pool_key(name, 'sent'), batch)
  end
  save_pool(name, pool)
  return true
end

function op.batch_turns(name, batch) return call('HGET', pool_key(name, 'sent'), batch) end

function op.batch_wanted(name, batch)
  local turns = op.batch_turns(name, batch)
  for _, turn in ipairs(turns and cmsgpack.unpack(turns) or {}) do
    local run = get_run(turn[1])
    if run and is_wanted(run, get_job(run.job)) then return true end
  end
  return false
end

-- How often the job's batches have found what they looked for in the provider's cache, these lookups included.
function op.count_lookups(job_id, hits, misses)
  local job = get_job(job_id)
  if not job then return { hits, misses } end
  job.cache_hits, job.cache_misses = (job.cache_hits or 0) + hits, (job.cache_misses or 0) + misses
  save_job(job)
  return { job.cache_hits, job.cache_misses }
end

-- A run that has been cancelled meanwhile gets only the charge.
function op.deliver(id, key, outcome)
  local run = get_run(id)
  local job = run and get_job(run.job)
  if not (job and run.escrow and run.escrow.key == key) then return end
  end_escrow(run, job, outcome.presume)
  if outcome.spend then charge(run, job, outcome.spend) end
  local chunk = is_wanted(run, job) and outcome.chunk or outcome.charge
  if chunk then call('RPUSH', 'fleet:log:' .. id, chunk) end
  if chunk and not job.ended then mark_step(run, job) end
  wake(run, job)
end
