-- Messages to a job's root, and bringing finished work back to life.
--
-- A message waits in the root's inbox, a table, until the commit that adds it to the history also removes it there.
-- A root that has finished, or that finishes with messages unread, is queued again.
--
--   table:inbox:ID      hash: number -> a message that the root has not read
--   revived:ID          string, for a while: when some of the job last came back from the history database

function conversations.reopen_job(job)
  job.outcome, job.checked, job.news = nil, nil, true
  save_job(job)
  if not job.ended then return end
  job.status, job.cause, job.ended, job.paused_at, job.halts = 'running', nil, nil, nil, nil
  call('DEL', job_key(job, 'halts'))
  call('SADD', 'fleet:open-jobs', job.id)
  if job.tenant then tenants.count_job(job, 1) end
end

-- `message` is its Celery message, which went when it finished.
function conversations.reopen_run(run, job, message)
  job.open, job.stops = job.open + 1, math.max((job.stops or 0) - 1, 0)
  if #run.lineage == 0 then
    job.finished, job.failed = job.finished - 1, job.failed - (run.status == 'done' and 0 or 1)
  end
  run.ended, run.stop_at, run.deadline = nil, nil, nil
  call('SREM', job_key(job, 'failed'), run.id)
  call('LSET', 'fleet:log:' .. run.id, 0, message)
end

function conversations.reopen_root(run, job, message)
  conversations.reopen_job(job)
  conversations.reopen_run(run, job, message)
  run.reopened_for = run.messages
  enqueue(run, job)
end

-- For a root that has just finished with messages unread. One that cannot get as far as reading them is tried once.
function conversations.go_on(run, job, message)
  if run.reopened_for ~= run.messages and not halt_for(run, job) then
    conversations.reopen_root(run, job, message)
  else
    run.inbox = nil
    call('DEL', 'fleet:table:inbox:' .. run.id)
  end
end

-- `attempt` tells this operation, sent again after a lost reply, from another one with the same key.
function op.send(id, sent, message)
  local job, run = get_job(id), get_run(id)
  if not (job and run) then return 'absent' end
  local earlier = run.keys and run.keys[sent.key]
  if earlier then return earlier == sent.attempt and 'sent' or 'repeated' end
  if job.status == 'cancelled' or not job.ended and halt_for(run, job) then return 'cancelled' end
  if (run.inbox or 0) >= sent.most_unread then return 'crowded' end
  if is_full(ITEMS_MAY_FILL) then return 'full' end
  run.keys, run.inbox, run.messages = run.keys or {}, (run.inbox or 0) + 1, (run.messages or 0) + 1
  run.keys[sent.key] = sent.attempt
  put_rows({ { 'inbox:' .. id, string.format('%09d', run.messages), sent.entry } })
  save_run(run)
  if FINISHED[run.status] then conversations.reopen_root(run, job, message) end
  return 'sent'
end

function op.absent(job_id, ids)
  local found = {}
  for _, id in ipairs(ids) do
    if not get_run(id) or get_run(id).moved then found[#found + 1] = id end
  end
  return { now, not get_job(job_id), found }
end

-- The copies were read after `as_of`, when they were absent here. If any has been back since, they may be stale.
function op.restore(job_id, as_of, stored_job, stored_runs)
  local revived, job = 'fleet:revived:' .. job_id, get_job(job_id)
  if tonumber(call('GET', revived) or 0) >= as_of or not (job or stored_job) then return false end
  call('SET', revived, now, 'EX', 3600)
  if not job then
    job = cmsgpack.unpack(stored_job[1])
    call('SET', job_key(job, 'spec'), stored_job[2])
    call('ZADD', 'fleet:jobs', job.made, job_id)
  end
  job.checked = nil
  save_job(job)
  for _, stored in ipairs(stored_runs) do
    local run, kids = unpack(cmsgpack.unpack(stored.node))
    if not get_run(run.id) or get_run(run.id).moved then
      run.checked = nil
      call('DEL', 'fleet:log:' .. run.id)
      call('RPUSH', 'fleet:log:' .. run.id, '')
      for _, chunk in ipairs(stored.log) do call('RPUSH', 'fleet:log:' .. run.id, chunk) end
      for _, id in ipairs(kids) do call('RPUSH', 'fleet:kids:' .. run.id, id) end
      if stored.setup then call('HSETNX', job_key(job, 'setups'), run.setup, stored.setup) end
      save_run(run)
      offer('run', run.id) -- in case nobody goes on with it
    end
  end
  offer('job', job_id)
  return true
end
