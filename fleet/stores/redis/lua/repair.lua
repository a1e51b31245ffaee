-- Reopening finished runs of one tree, for `retry` and `rerun`. fleet/repair/ decides which, and from where.
--
--   job:ID:repairs      list: the runs of each reopened item that waits for a place in its batch's window

function repairs.start(ids, job)
  for _, id in ipairs(ids) do
    local run = get_run(id)
    local parent = #run.lineage > 0 and get_run(run.lineage[#run.lineage])
    if parent then
      start_child(run, parent, job)
      save_run(parent)
    else
      enqueue(run, job)
    end
    save_run(run)
  end
end

-- Those of a cancelled job go at once, since none will do any work.
function repairs.start_waiting(job)
  while job.repairs and (job.status == 'cancelled' or job.admitted - job.finished - job.repairs < job.window) do
    job.repairs = job.repairs > 1 and job.repairs - 1 or nil
    repairs.start(cmsgpack.unpack(call('LPOP', job_key(job, 'repairs'))), job)
  end
end

function repairs.rewind(run, job, change, token)
  conversations.reopen_run(run, job, change.message)
  call('RPUSH', 'fleet:log:' .. run.id, change.chunk)
  mark_step(run, job)
  call('HDEL', job_key(job, 'halts'), run.id)
  run.status, run.began, run.token, run.checkpoint, run.repair = 'queued', nil, nil, nil, token
  run.window = run.window_size and change.window or nil
  for _, id in ipairs({ run.id, unpack(run.lineage) }) do
    local account = get_run(id)
    account.checked, account.tree = nil, account.tree and math.max(account.tree - change.dropped, 1)
    save_run(account)
  end
  -- A run that is going has all the children that it reads in Redis, if only as history.lua leaves them.
  for _, child in ipairs(change.remnants) do
    if not get_run(child.id) then
      call('RPUSH', 'fleet:log:' .. child.id, child.stop)
      child.stop, child.stop_at, child.moved, child.job = nil, 0, true, job.id
      child.lineage = { unpack(run.lineage) }
      table.insert(child.lineage, run.id)
      save_run(child)
    end
  end
end

-- `changes` has parents first. `token` tells this operation, sent again after a lost reply, from any other.
function op.reopen(job_id, token, changes)
  local job, top, ids = get_job(job_id), get_run(changes[1].id), {}
  if not (job and top) then return 'absent' end
  if top.repair == token then return 'stored' end
  if job.status == 'cancelled' and job.cause then return 'cancelled' end
  for i, change in ipairs(changes) do
    local run = get_run(change.id)
    if not run or run.moved then return 'absent' end
    if run.ended ~= change.ended or run.escrow then return 'changed' end
    ids[i] = run.id
  end
  for _, id in ipairs(top.lineage) do
    if not get_run(id) or get_run(id).moved then return 'absent' end
  end
  local outcome = job.outcome
  conversations.reopen_job(job)
  if #top.lineage == 0 then tiers.finish(top, job) else job.outcome = outcome end
  for _, change in ipairs(changes) do repairs.rewind(get_run(change.id), job, change, token) end
  if job.batch and #top.lineage == 0 then
    job.repairs = call('RPUSH', job_key(job, 'repairs'), cmsgpack.pack(ids))
  else
    for _, id in ipairs(top.lineage) do
      if FINISHED[get_run(id).status] then call('HDEL', job_key(job, 'halts'), id) end
    end
    repairs.start(ids, job)
  end
  return 'stored'
end

function op.is_full_for_repairs() return is_full(ITEMS_MAY_FILL) end
