-- Apply the operations, then send what became ready, write the cells and tell whoever listens.

return function(arguments)
  begin_call(arguments)
  local replies = {}
  for i, request in ipairs(cmsgpack.unpack(arguments[3])) do
    if reply_bytes >= FULL_REPLY then break end -- the caller sends the rest again
    local ok, reply = pcall(op[request[1]], request[2], request[3], request[4], request[5])
    replies[i] = { ok, not ok and describe(reply) or reply or false }
  end
  for _, job in pairs(touched_jobs) do
    if job.repairs then try(repairs.start_waiting, job) end
    try(pause_if_budget_exhausted, job)
    try(feed, job)
    if job.news then signal('job:' .. job.id, '') end
    if job.news and is_watched(job) then signal('events:' .. job.id, '') end
    job.news = nil
  end
  if memo.tenants then tenants.feed() end
  for key in pairs(changed) do call('SET', key, cmsgpack.pack(cells[key])) end
  for _, each in ipairs(signals) do redis.pcall('PUBLISH', each[1], each[2]) end
  return cmsgpack.pack(replies)
end
