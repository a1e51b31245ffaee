-- Apply the operations, then send what became ready, write the cells and tell whoever listens.

local replies = {}
for i, request in ipairs(cmsgpack.unpack(ARGV[3])) do
  local ok, reply = pcall(op[request[1]], request[2], request[3], request[4], request[5])
  replies[i] = { ok, not ok and (type(reply) == 'table' and reply.err or tostring(reply)) or reply or false }
end
for _, job in pairs(touched_jobs) do
  pause_if_broke(job)
  feed(job)
  if job.news then signal('job:' .. job.id, '') end
  job.news = nil
end
for key in pairs(changed) do call('SET', key, cmsgpack.pack(cells[key])) end
for _, each in ipairs(signals) do call('PUBLISH', each[1], each[2]) end
return cmsgpack.pack(replies)
