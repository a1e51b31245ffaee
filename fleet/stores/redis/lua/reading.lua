-- Looking at runs from outside their leases, and removing them.

function op.halts(ids)
  local found = {}
  for i, id in ipairs(ids) do
    local run = get_run(id)
    found[i] = run and halt_for(run, get_job(run.job))
  end
  return found
end

function op.standings(ids, watch)
  local found = {}
  for i, id in ipairs(ids) do
    local run = get_run(id)
    local stop = run and run.stop_at and call('LINDEX', 'fleet:log:' .. id, run.stop_at) or false
    found[i] = run and { run.status, stop, run.resident or false, run.background or false }
    if run and watch and not stop and run.watcher ~= me then
      run.watcher = me
      save_run(run)
    end
  end
  return found
end

local FULL_REPLY = 2 ^ 24 -- bytes

-- It stops once the reply is full and, with `while_finished`, before the first run that is still going.
function op.load(ids, while_finished)
  local found, size = {}, 0
  for i, id in ipairs(ids) do
    local run = get_run(id)
    if size >= FULL_REPLY or while_finished and run and not FINISHED[run.status] then break end
    found[i] = run and contents(run, get_job(run.job))
    for _, chunk in ipairs(run and found[i][1] or {}) do size = size + #chunk end
  end
  return found
end

-- The chunks of a run's log from this one on, for someone who has read the earlier ones.
function op.tail(id, from) return call('LRANGE', 'fleet:log:' .. id, from + 2, -1) end

function op.nodes(ids)
  local found = {}
  for i, id in ipairs(ids) do
    local key = 'fleet:run:' .. id
    local packed = changed[key] and cmsgpack.pack(cells[key]) or call('GET', key)
    -- \146 opens a msgpack list of two, so the cell need not be unpacked.
    found[i] = packed and '\146' .. packed .. cmsgpack.pack(call('LRANGE', 'fleet:kids:' .. id, 0, -1))
  end
  return found
end

-- For each run, its children if nothing more can happen to it, true if it is gone, or else false.
function op.at_rest(ids)
  local found = {}
  for i, id in ipairs(ids) do
    local run = get_run(id)
    local rests = run and FINISHED[run.status] and not run.escrow
    found[i] = not run or rests and call('LRANGE', 'fleet:kids:' .. id, 0, -1) or false
  end
  return found
end

function op.forget_runs(ids)
  for _, id in ipairs(ids) do
    call('SREM', 'fleet:owed:', id)
    call('UNLINK', 'fleet:run:' .. id, 'fleet:log:' .. id, 'fleet:kids:' .. id)
    cells['fleet:run:' .. id], changed['fleet:run:' .. id] = false, nil
  end
  return ids
end
