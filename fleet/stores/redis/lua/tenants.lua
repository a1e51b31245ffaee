-- Tenants: a budget for a period, places for runs, and one lane in each queue for all their jobs.
--
-- A tenant is one more account of its jobs' runs (see money.lua). A run takes one of its places when it is sent, or
-- before a call if it has none. It gives the place up when its lease ends, however that happens, and while it waits in
-- memory for other runs, which may need it.
--
--   tenant:NAME              cell: name; cap, period, concurrency: as set; ends: of this period; turned: one began
--                            spend, spent, presumed, held: as a job's; open: jobs; running: places in use
--                            lanes: messages sent, by queue; asked: when a held run last had no place; waits: see below
--   tenants                  set: every name
--   waiting-tenants          set: those that the sweep must look at, since they have jobs in line or paused
--   tenant-paused:NAME       set: jobs that its budget has paused
--   tenant-line:NAME QUEUE   sorted set: jobs with runs for that queue, by whose turn it is

local HOUR, DAY = 3600000, 86400000
local NO_PLACE = '(tenant)' -- in `refused_by`, where it is no run's id
local ASKING = 500 -- as long as a held run takes to ask again; meanwhile a place that comes free is kept for it

local function end_of_month()
  local ends, year, month = 0, 1970, 1
  while ends <= now do
    local leap = year % 4 == 0 and (year % 100 ~= 0 or year % 400 == 0)
    ends = ends + DAY * ({ 31, leap and 29 or 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31 })[month]
    year, month = year + math.floor(month / 12), month % 12 + 1
  end
  return ends
end

-- Named periods follow the calendar in UTC, with weeks from Monday. One of so many seconds counts on from `start`.
local function end_of_period(period, start)
  if period == 'month' then return end_of_month() end
  local named = ({ hour = HOUR, day = DAY, week = 7 * DAY })[period]
  local length = named or math.ceil(period * 1000)
  return now + length - (now - (named and 4 * DAY or start)) % length
end

function tenants.save(tenant)
  local key = 'fleet:tenant:' .. tenant.name
  cells[key], changed[key], memo_table('tenants')[tenant.name] = tenant, true, tenant
end

function tenants.get(name)
  local tenant = cell('fleet:tenant:' .. name)
  if not tenant then
    tenant = { name = name, open = 0, running = 0, lanes = {} }
    call('SADD', 'fleet:tenants', name)
    tenants.save(tenant)
  elseif tenant.ends and tenant.ends <= now then
    tenant.ends, tenant.turned = end_of_period(tenant.period, tenant.ends), true
    tenant.spend, tenant.spent, tenant.presumed = nil, nil, nil
    tenants.save(tenant)
  end
  return tenant
end

local function to_change(job)
  local tenant = tenants.get(job.tenant)
  tenants.save(tenant)
  return tenant
end

function tenants.forget_pause(job) call('SREM', 'fleet:tenant-paused:' .. job.tenant, job.id) end

function tenants.count_job(job, change)
  local tenant = to_change(job)
  tenant.open = tenant.open + change
  tenants.forget_pause(job)
end

function tenants.pause(job)
  to_change(job)
  pause(job, "Its next call may not fit in what is left of its tenant's budget.", 'tenant')
  if job.pause_kind == 'tenant' then call('SADD', 'fleet:tenant-paused:' .. job.tenant, job.id) end
end

local function resume_jobs(tenant)
  tenant.turned = nil
  tenants.save(tenant)
  for _, id in ipairs(call('SMEMBERS', 'fleet:tenant-paused:' .. tenant.name)) do try(op.resume, id) end
end

function tenants.take_place(run, job)
  if run.placed then return true end
  local tenant = to_change(job)
  if tenant.running >= (tenant.concurrency or math.huge) then
    run.refused_by, tenant.asked = NO_PLACE, now
    return false
  end
  run.placed, tenant.running, tenant.asked = true, tenant.running + 1, nil
  return true
end

function tenants.give_up_place(run, job)
  local tenant = to_change(job)
  run.placed, tenant.running = nil, tenant.running - 1
end

function tenants.sent(runs, job, queue)
  local tenant = to_change(job)
  for _, run in ipairs(runs) do run.placed = true end
  tenant.running, tenant.lanes[queue] = tenant.running + #runs, (tenant.lanes[queue] or 0) + #runs
end

function tenants.claimed(run, job)
  local lanes = to_change(job).lanes
  lanes[run.queue] = math.max((lanes[run.queue] or 0) - 1, 0)
end

local function line_key(tenant, queue) return 'fleet:tenant-line:' .. tenant.name .. ' ' .. queue end

-- Priority first. Small jobs go oldest first, so that each ends soon, and a large one to the back after each turn.
function tenants.line_up(job, queue, turn)
  local tenant, rank = to_change(job), math.max(math.min(job.priority, 1), -1)
  local time = job.open + job.total - job.admitted <= SMALL_JOB and job.made or now + (turn or 0) / 100
  tenant.lanes[queue] = tenant.lanes[queue] or 0
  call('ZADD', line_key(tenant, queue), 'NX', time - rank * 2 ^ 42, job.id)
end

-- A tenant's lane has no least width, so that another's run finds few of its messages ahead.
local function room_for(tenant, queue)
  local pulse = cell('fleet:pulse')
  local width = math.max(pulse and pulse.widths and pulse.widths[queue] or 0, 2)
  local places = now - (tenant.asked or 0) < ASKING and 0 or (tenant.concurrency or math.huge) - tenant.running
  return math.min(width - tenant.lanes[queue], places)
end

-- A job that can send nothing leaves the line. It lines up again when it next changes.
local function feed_line(tenant, queue)
  local key, turn = line_key(tenant, queue), 0
  local waiting = call('ZCARD', key)
  while waiting > 0 and room_for(tenant, queue) > 0 do
    local job = get_job(call('ZPOPMIN', key)[1])
    local lane, running = job and job.lanes[queue], tenant.running
    if lane then
      save_job(job)
      local share = math.ceil(room_for(tenant, queue) / waiting)
      if not try(feed_lane, job, queue, lane, share) then job.fault = errors[#errors] end
    end
    turn = turn + 1
    if tenant.running > running and lane.waiting > 0 then
      tenants.line_up(job, queue, turn)
    else
      waiting = waiting - 1
    end
  end
  if waiting == 0 and tenant.lanes[queue] == 0 then tenant.lanes[queue] = nil end
  return waiting > 0
end

local function feed_tenant(tenant)
  local waits = call('EXISTS', 'fleet:tenant-paused:' .. tenant.name) == 1
  for queue in pairs(tenant.lanes) do waits = feed_line(tenant, queue) or waits end
  if waits ~= (tenant.waits or false) then call(waits and 'SADD' or 'SREM', 'fleet:waiting-tenants', tenant.name) end
  tenant.waits = waits or nil
end

function tenants.feed()
  for _, tenant in pairs(memo.tenants) do try(feed_tenant, tenant) end
end

function tenants.sweep()
  for _, name in ipairs(call('SMEMBERS', 'fleet:waiting-tenants')) do
    local ok, tenant = try(tenants.get, name)
    if ok and tenant.turned then resume_jobs(tenant) elseif ok then tenants.save(tenant) end
  end
end

function op.set_tenant(name, limits)
  local tenant = tenants.get(name)
  if limits.period ~= tenant.period then tenant.ends = limits.period and end_of_period(limits.period, now) end
  tenant.cap, tenant.period, tenant.concurrency = limits.cap, limits.period, limits.concurrency
  resume_jobs(tenant)
end

function op.tenant_names() return call('SMEMBERS', 'fleet:tenants') end

function op.tenants(names)
  local found = {}
  for i, name in ipairs(names) do
    found[i] = cell('fleet:tenant:' .. name)
      and { cmsgpack.pack(tenants.get(name)), call('SCARD', 'fleet:tenant-paused:' .. name) }
  end
  return found
end
