-- Tables of small shared facts.

local function put_rows(rows)
  for _, row in ipairs(rows or {}) do
    if row[3] then
      call('HSET', 'fleet:table:' .. row[1], row[2], row[3])
    else
      call('HDEL', 'fleet:table:' .. row[1], row[2])
    end
  end
end

function op.swap(name, key, old, new)
  local value = call('HGET', 'fleet:table:' .. name, key)
  if value ~= (old or false) then return { false, value, now } end
  put_rows({ { name, key, new } })
  return { true, new or false, now }
end

function op.rows(name) return call('HGETALL', 'fleet:table:' .. name) end

function op.signal(topic, message) signal(topic, message) end
