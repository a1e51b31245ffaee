-- Redis's memory. Work in flight may write past maxmemory, so what starts must leave room for what it will become.
--
-- With a history database, memory comes free as runs finish, so each run starts only when there is room for it.
-- Without one it does not, so a batch's items start only when there is room for their whole trees.

local ITEMS_MAY_FILL = 0.8
local FIRST_GUESS = 2 ^ 18 -- bytes for an item's whole tree, until some have finished
local ROOTS_MAY_FILL, SUBAGENTS_MAY_FILL = 0.65, 0.75 -- parents that wait must leave room for their subagents
local ONE_BY_ONE = 0.1 -- for this much further, runs start singly
local LARGE_RUN = 2 ^ 20 -- bytes that a run is taken to need, until others have finished
local SMALL_JOB = 16 -- with no more runs than this, a job goes first, and may use the slots that workers keep back
local RUN_OVERHEAD = 1000 -- its keys, cell and record
local BUFFERS = 2 ^ 21 -- calls and replies on their way, and the buffer of the append-only file

-- Empty where an ACL denies INFO, or a managed service has removed it.
local function memory_info()
  memo.info = memo.info or redis.pcall('INFO', 'memory')
  return type(memo.info) == 'string' and memo.info or ''
end

local function memory_figure(label)
  if not memo[label] then
    local _, last = string.find(memory_info(), label, 1, true)
    memo[label] = last and tonumber(string.match(memory_info(), '%d+', last)) or 0
  end
  return memo[label]
end

-- Without INFO, the only sign of the limit is that Redis refuses a worker's ordinary write.
function op.out_of_memory(lasts) call('SET', 'fleet:out-of-memory', '', 'PX', lasts) end

-- Bytes left below this share of maxmemory, or nil if there is no limit.
local function space_left(share)
  if memory_info() == '' then return call('EXISTS', 'fleet:out-of-memory') == 1 and 0 or nil end
  local most = memory_figure('\nmaxmemory:')
  return most > 0 and math.max(most - BUFFERS, most / 2) * share - memory_figure('\nused_memory:') or nil
end

-- A finished run adds its subtree's size to its parent's, and an item to its job's.
local function weigh(run, job)
  local size, parent = (run.bytes or 0) + RUN_OVERHEAD, #run.lineage > 0 and get_run(run.lineage[#run.lineage])
  run.bytes = nil
  if parent then
    parent.bytes = (parent.bytes or 0) + size
    save_run(parent)
  else
    job.bytes, job.weighed = (job.bytes or 0) + size, job.weighed + 1
  end
end

-- How many more items may start, if they and the open ones grow as large as those before them.
local function items_that_fit(job)
  if history() then return math.huge end
  local space, open = space_left(ITEMS_MAY_FILL), job.admitted - job.finished
  local full, weighed = space and space <= 0 or nil, space and (job.weighed or 0)
  if full ~= job.full or weighed ~= job.weighed then
    job.full, job.weighed, job.bytes = full, weighed, weighed and job.bytes
    save_job(job)
  end
  if not space or full then return full and 0 or math.huge end
  -- The guess counts as one item, since the first to finish tend to be the smallest.
  local each = (FIRST_GUESS + (job.bytes or 0)) / (1 + weighed)
  return math.max(math.floor(space / each) - open, open == 0 and 1 or 0)
end

local function ledger()
  cells['fleet:space'] = cell('fleet:space') or { promised = {} }
  return cells['fleet:space']
end

-- Where the size of a job's runs is learnt. Small jobs learn from each other.
local function sizes_for(job) return job.runs + job.total > SMALL_JOB and job or ledger() end

local function expected_size(job)
  local sizes = sizes_for(job)
  local size = math.max(sizes.peak or 0, LARGE_RUN * 8 / (8 + (sizes.sampled or 0)))
  return math.ceil(1.25 * size) + RUN_OVERHEAD -- the allocator rounds up
end

-- Set memory aside for a run that is held, in place of what it had.
local function promise(run, bytes)
  local promised, by = ledger().promised, math.max(bytes, 0) - (run.promise or 0)
  local total = (promised[run.worker] or 0) + by
  promised[run.worker], run.promise = total > 0 and total or nil, bytes > 0 and bytes or nil
  changed['fleet:space'] = true
end

local function is_guarded() return history() and space_left(1) end

local function count_step(run, job, step)
  local bytes, sizes = #(step.chunk or '') + #(step.stop or ''), sizes_for(job)
  run.size = (run.size or 0) + bytes
  if not run.tree then sizes.peak = math.max(sizes.peak or 0, run.size) end -- a parent's size depends on its fan-out
  if step.stop then sizes.sampled, sizes.peak = (sizes.sampled or 0) + 1, math.floor((sizes.peak or 0) * 0.99) end
  -- A parent that waits in memory must not keep its children from starting.
  promise(run, run.promise and not step.children and expected_size(job) - run.size or 0)
end

-- How many more runs like this one may start now. Sets job.full if that will not change by itself.
local function runs_that_fit(run, job)
  local share, promised = #run.lineage == 0 and ROOTS_MAY_FILL or SUBAGENTS_MAY_FILL, 0
  for _, bytes in pairs(ledger().promised) do promised = promised + bytes end
  local fit = math.max(math.floor((space_left(share) - promised) / expected_size(job)), 0)
  if fit == 0 and promised == 0 and space_left(share + ONE_BY_ONE) > 0 then fit = 1 end
  job.full = fit == 0 and (history().trouble or promised == 0 and call('EXISTS', 'fleet:to-move') == 0) or nil
  return fit
end
