-- Reducing a batch's results with a second agent. A tier is more items of the same job, made by batches/tiers.py.
--
-- job.tiers exists from the start in a job that reduces. It lists { first item, count } of each tier that counts.
-- job.mapped is the number of the submitter's own items, once there are others; mapped_failed, how many failed.
-- job.reduced says that the last tier is the report. job.revision changes whenever a root finishes.

local tiers = {}

function tiers.are_due(job) return job.tiers and not job.reduced and job.status ~= 'cancelled' end

function tiers.want_next(job)
  return tiers.are_due(job) and job.sealed and job.finished == job.total and job.status ~= 'paused' or false
end

-- A root that is run again outdates the tiers that read its answer. True if this root is the report.
function tiers.finish(run, job)
  if not job.tiers then return false end
  job.revision = (job.revision or 0) + 1
  local own = run.item < (job.mapped or job.total) and 0
  for number, tier in ipairs(job.tiers) do
    if run.item >= tier[1] and run.item < tier[1] + tier[2] then own = number end
  end
  while own and #job.tiers > own do
    table.remove(job.tiers)
    job.reduced = nil
  end
  return job.reduced and own == #job.tiers
end

function op.finished_tier(id)
  local job = get_job(id)
  if not (job and tiers.want_next(job)) then return false end
  local mapped = job.mapped or job.total
  local last = job.tiers[#job.tiers] or { 0, mapped }
  return { #job.tiers, last[1], last[2], mapped, job.revision or 0 }
end

function op.add_tier(id, revision, inputs, failed)
  local job = get_job(id)
  if not (job and tiers.want_next(job) and (job.revision or 0) == revision) then return false end
  for _, input in ipairs(inputs) do call('RPUSH', job_key(job, 'items'), input) end
  if #job.tiers == 0 then job.mapped, job.mapped_failed = job.mapped or job.total, failed end
  table.insert(job.tiers, { job.total, #inputs })
  job.total, job.reduced = job.total + #inputs, #inputs == 1 or nil
  save_job(job)
  return true
end
