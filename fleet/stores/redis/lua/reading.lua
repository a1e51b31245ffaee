-- Looking at runs from outside their leases, and removing them.

function op.halts(ids)
  local found = {}
  for i, id in ipairs(ids) do
    local ok, halt = try(function() return get_run(id) and halt_for(get_run(id), get_job(get_run(id).job)) end)
    found[i] = ok and halt
  end
  return found
end

function op.summaries(ids, watch)
  local found = {}
  for i, id in ipairs(ids) do
    if reply_bytes >= FULL_REPLY then break end
    local run = get_run(id)
    local stop = run and run.stop_at and call('LINDEX', 'fleet:log:' .. id, run.stop_at) or false
    counted({ stop or nil })
    found[i] = run and { run.status, stop, run.resident or false, run.background or false }
    if run and watch and not stop and run.watcher ~= me then
      run.watcher = me
      save_run(run)
    end
  end
  return found
end

-- It stops once the reply is full and, with `while_finished`, before the first run that is still going.
function op.load(ids, while_finished)
  local found = {}
  for i, id in ipairs(ids) do
    local run = get_run(id)
    if reply_bytes >= FULL_REPLY or while_finished and run and not FINISHED[run.status] then break end
    found[i] = run and not run.moved and contents(run, get_job(run.job))
  end
  return found
end

-- A run's log from this element on, for someone who has read the earlier ones. The record is number 0.
function op.tail(id, from)
  return get_run(id) and not get_run(id).moved and counted(call('LRANGE', 'fleet:log:' .. id, from + 1, -1))
end

function op.failed(job_id) return call('SMEMBERS', 'fleet:job:' .. job_id .. ':failed') end

function op.nodes(ids)
  local found = {}
  for i, id in ipairs(ids) do
    local packed = packed_cell('fleet:run:' .. id)
    if packed and string.find(packed, '\165moved\195', 1, true) and get_run(id).moved then packed = false end
    -- \146 opens a msgpack list of two, so the cell need not be unpacked.
    found[i] = packed and '\146' .. packed .. cmsgpack.pack(call('LRANGE', 'fleet:kids:' .. id, 0, -1))
  end
  return found
end

function op.forget_runs(ids, moved)
  for _, id in ipairs(ids) do
    if not moved then call('SREM', 'fleet:owed:', id) end
    call('ZREM', 'fleet:to-move', 'run:' .. id)
    call('DEL', 'fleet:run:' .. id, 'fleet:log:' .. id, 'fleet:kids:' .. id)
    cells['fleet:run:' .. id], changed['fleet:run:' .. id] = false, nil
  end
  return ids
end
