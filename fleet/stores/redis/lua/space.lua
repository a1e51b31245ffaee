-- Redis's memory. Work in flight may write past maxmemory, so intake must leave room for what it will become.

local ITEMS_MAY_FILL = 0.8
local FIRST_GUESS = 2 ^ 18 -- bytes for an item's whole tree, until some have finished
local RUN_OVERHEAD = 1000 -- its keys, cell and record

local memory

-- Empty where an ACL denies INFO, or a managed service has removed it. Redis then counts as having no limit.
local function memory_info()
  memory = memory or redis.pcall('INFO', 'memory')
  return type(memory) == 'string' and memory or ''
end

-- Bytes left below this share of maxmemory, or nil if there is no limit.
local function space_left(share)
  local function figure(name) return tonumber(string.match(memory_info(), '\n' .. name .. ':(%d+)')) or 0 end
  local most = figure('maxmemory')
  return most > 0 and most * share - figure('used_memory') + figure('mem_not_counted_for_evict') or nil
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
