-- The order of a job's steps, and telling whoever follows it. fleet/events/ makes events of them.
--
-- Each step that adds to a log takes the job's next number. The run's `marks` lists "LENGTH:NUMBER " for each, where
-- LENGTH counts the record and the chunks. So the order needs no key of its own, and moves to the history with the run.

local function is_watched(job) return job.stream or (job.watched_until or 0) > now end

-- A caller that has just added to the log gives what RPUSH answered, and has saved both cells itself.
local function mark_step(run, job, pushed)
  if not pushed then
    save_run(run)
    save_job(job)
  end
  local length, before = (pushed or call('LLEN', 'fleet:log:' .. run.id)) - 1, run.marks or ''
  job.steps = (job.steps or 0) + 1
  run.marks = string.format('%s%d:%d ', before, length, job.steps)
  if not is_watched(job) then return end
  local first = tonumber(string.match(string.sub(before, -32), '(%d+):%d+ $') or 0)
  local chunks, size = call('LRANGE', 'fleet:log:' .. run.id, first + 1, length), 0
  for _, chunk in ipairs(chunks) do size = size + #chunk end
  -- A large step is left for watchers to read, since Redis drops a subscriber whose buffer fills.
  signal('events:' .. job.id, cmsgpack.pack({ 'step', job.steps, run.id, first, length, size < 2 ^ 15 and chunks }))
end

-- A watcher that `joins` may have missed the start of replies that are being streamed.
function op.watch_job(id, lasts, joins)
  local job = get_job(id)
  if not job or job.ended then return end
  job.watched_until, job.joined = now + lasts, (job.joined or 0) + (joins and 1 or 0)
  save_job(job)
end

-- Gives a number that changes when the text should be sent again from its start.
function op.stream(id, token, offset, text)
  local run = get_run(id)
  if not run or run.token ~= token then return 0 end
  local job = get_job(run.job)
  signal('events:' .. job.id, cmsgpack.pack({ 'text', job.steps or 0, id, offset, text }))
  return job.joined or 0
end

-- Put a job's end in the outbox, in the form that notifications/outbox.py reads.
local function notify_end(job)
  local key = redis.sha1hex(string.format('%s %d %d', job.id, job.made, job.steps or 0))
  local root = not job.batch and get_run(job.id)
  put_rows({
    { 'letters', key, cmsgpack.pack({ job.id, job.status, job.cause or '', root and root.stop_at or 0 }) },
    { 'job-outbox:' .. job.home, key, cmsgpack.pack({ job.notify }) },
  })
end
