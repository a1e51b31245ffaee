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

-- The first `limit` in a line have its permits. Those of a worker that is gone leave it.
function op.acquire(name, limit, token)
  local key, entry = 'fleet:permits:' .. name, me .. ' ' .. token
  if not call('ZSCORE', key, entry) then
    call('ZADD', key, (call('ZRANGE', key, -1, -1, 'WITHSCORES')[2] or 0) + 1, entry)
  end
  for _, holder in ipairs(call('ZRANK', key, entry) < limit and {} or call('ZRANGE', key, 0, limit - 1)) do
    if not call('ZSCORE', 'fleet:workers', string.match(holder, '^(.*) ')) then call('ZREM', key, holder) end
  end
  return (call('ZRANK', key, entry) or limit) < limit
end

function op.relinquish(name, token) call('ZREM', 'fleet:permits:' .. name, me .. ' ' .. token) end

function op.rows(name) return call('HGETALL', 'fleet:table:' .. name) end
