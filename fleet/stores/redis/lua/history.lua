-- Moving finished work to the history database. mover.py takes a copy, writes it there, and confirms.
--
-- A run moves once all its children have, so its cost is final. It leaves its cell and its Stop for its parent, which
-- drops them when it has finished itself. A job moves after all its runs.
--
--   history             cell: the database's URL, why the latest move failed, and how far the scan has come
--   to-move             sorted set: "run:ID" or "job:ID", by when it may next be taken

local MOST_TAKEN, MOST_CHECKED = 500, 2000
local HURRY_ABOVE = 0.25 -- of maxmemory
local SCAN_EVERY = 600000

local function save_history(settings) cells['fleet:history'], changed['fleet:history'] = settings, true end

function op.history()
  local found = history() or {}
  return cmsgpack.pack({ url = found.url, trouble = found.trouble, waiting = call('ZCARD', 'fleet:to-move') })
end

function op.set_history(url) save_history({ url = url, trouble = (history() or {}).trouble }) end

-- Until a database has answered, a worker's URL is taken on trust, so that Redis's memory is guarded from the start.
function op.propose_history(url)
  if url and not history() then save_history({ url = url }) end
end

function op.history_failed(trouble, url)
  op.propose_history(url)
  if history() then history().trouble, changed['fleet:history'] = trouble, true end
end

-- The ids of some finished runs that have not moved, and the cursor to go on from.
function op.scan_finished(cursor)
  local found, ids = call('SCAN', cursor, 'MATCH', 'fleet:run:*', 'COUNT', MOST_CHECKED), {}
  for _, key in ipairs(found[2]) do
    local ok, run = try(cell, key)
    if ok and type(run) == 'table' and FINISHED[run.status] and not run.moved then ids[#ids + 1] = run.id end
  end
  return { found[1], ids }
end

-- Now and then, look for what ended with no database, or under Fleet 0.1.0. True until a pass is complete.
local function scan(settings)
  if not settings.cursor and now - (settings.scanned or 0) < SCAN_EVERY then return false end
  local found = op.scan_finished(settings.cursor or 0)
  for _, id in ipairs(found[2]) do offer('run', id, 0) end
  local jobs = call('ZSCAN', 'fleet:jobs', settings.job_cursor or 0, 'COUNT', MOST_TAKEN)
  for i = 1, #jobs[2], 2 do offer('job', jobs[2][i], 0) end
  settings.job_cursor, settings.scanned = jobs[1], now
  settings.cursor = found[1] ~= '0' and found[1] or nil
  save_history(settings)
  return settings.cursor ~= nil
end

-- Each gives true if nothing below is left to move, false if something is, and nil if there is more to check.
local function drop_children(run)
  local first = run.checked or 0
  local ids = call('LRANGE', 'fleet:kids:' .. run.id, first, first + MOST_CHECKED - 1)
  for i, id in ipairs(ids) do
    if get_run(id) and not get_run(id).moved then return false end
    op.forget_runs({ id }, true)
    run.checked = first + i
    save_run(run)
  end
  return #ids < MOST_CHECKED or nil
end

local function items_have_moved(job)
  local last = math.min((job.checked or 0) + MOST_CHECKED, job.admitted)
  for index = job.checked or 0, last - 1 do
    if packed_cell('fleet:run:' .. job.id .. (job.batch and '.' .. index or '')) then return false end
    job.checked = index + 1
    save_job(job)
  end
  return last == job.admitted or nil
end

-- Saving a cell clears `moving`, so a confirmation can tell whether its copy is still the latest.
local function stamp(key)
  cells[key].moving, changed[key] = cells[key].moving or now, true
  return cells[key].moving
end

local function take(entry, runs, jobs)
  local key = 'fleet:' .. entry
  local found, is_run, ready = cell(key), string.sub(entry, 1, 3) == 'run', false
  if is_run and found and FINISHED[found.status] and not (found.escrow or found.moved) then
    ready = drop_children(found)
  elseif not is_run and found and found.ended then
    ready = items_have_moved(found)
  end
  if not ready then return ready end
  local job = is_run and get_job(found.job) or found
  local as_of = stamp(key)
  if is_run then
    local stored = contents(found, job)
    runs[#runs + 1] = { found.id, job.id, as_of, op.nodes({ found.id })[1], found.setup or false, stored }
  end
  if not (is_run and jobs[job.id]) then
    jobs[job.id] = { job.id, cmsgpack.pack(job), call('GET', job_key(job, 'spec')), not is_run and as_of }
  end
  return true
end

function op.take_finished(lease)
  local runs, jobs, listed = {}, {}, {}
  if not history() then return { runs, listed, false } end
  local more = scan(history())
  local due = now + ((space_left(HURRY_ABOVE) or 1) <= 0 and MOVE_AFTER or 0)
  for _, entry in ipairs(call('ZRANGEBYSCORE', 'fleet:to-move', '-inf', due, 'LIMIT', 0, MOST_TAKEN)) do
    if reply_bytes >= FULL_REPLY then break end
    local ok, ready = try(take, entry, runs, jobs)
    more = true
    if not ok or ready == false then
      call('ZREM', 'fleet:to-move', entry)
    elseif ready then
      call('ZADD', 'fleet:to-move', now + MOVE_AFTER + lease, entry)
    end
  end
  for _, job in pairs(jobs) do listed[#listed + 1] = job end
  return { runs, listed, more }
end

function op.put_back(entries)
  for _, entry in ipairs(entries) do call('ZADD', 'fleet:to-move', 'XX', now, entry) end
end

local function leave_remnant(run)
  local log = 'fleet:log:' .. run.id
  local stop = call('LINDEX', log, run.stop_at)
  call('DEL', log, 'fleet:kids:' .. run.id)
  call('RPUSH', log, stop)
  run.moved, run.stop_at, run.spend, run.token, run.setup, run.keys = true, 0, nil, nil, nil, nil
  save_run(run)
end

local function confirm(entry, as_of)
  local found = cell('fleet:' .. entry)
  if found and not found.moved and found.moving ~= as_of then return op.put_back({ entry }) end
  call('ZREM', 'fleet:to-move', entry)
  if not found or found.moved then return end
  if not found.lineage then return op.forget_job(found.id, true) end
  local job, parent = get_job(found.job), #found.lineage > 0 and get_run(found.lineage[#found.lineage])
  call('SREM', job_key(job, 'failed'), found.id)
  if parent then leave_remnant(found) else op.forget_runs({ found.id }, true) end
  if parent and FINISHED[parent.status] then offer('run', parent.id, 0) end
  if not parent and job.ended then offer('job', job.id, 0) end
  if job.no_room then save_job(job) end -- so that more of its runs are sent
end

function op.confirm_moved(entries)
  for _, each in ipairs(entries) do try(confirm, unpack(each)) end
  local settings = history()
  if settings and settings.trouble then
    settings.trouble = nil
    save_history(settings)
  end
end
