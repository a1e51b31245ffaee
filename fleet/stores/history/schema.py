"""The tables, as a list of migrations. The schema's version is how many have been applied.

Never edit a migration that has been released; add one. The same text serves both databases, with `{bytes}` and `{id}`
for the types that differ. Times are milliseconds since the epoch, by Redis's clock.
"""

OLDEST_READER = 1
"""The earliest version whose Fleet can still use these tables, as it must during a deploy. Raise it with a migration
that does more than add tables or indexes."""

_COUNTS = "count BIGINT, failures BIGINT, nanos BIGINT, unpriced BIGINT, micros BIGINT"

MIGRATIONS = [
    [
        # `node` and `cell` are as Redis had them, and `as_of` is when. A write from an earlier time is ignored.
        "CREATE TABLE fleet_runs (id {id} PRIMARY KEY, job {id}, as_of BIGINT, failed INTEGER,"
        " node {bytes}, setup TEXT, log {bytes})",
        "CREATE INDEX fleet_runs_by_job ON fleet_runs (job, failed, id)",
        "CREATE TABLE fleet_setups (job {id}, digest TEXT, setup {bytes}, PRIMARY KEY (job, digest))",
        "CREATE TABLE fleet_jobs (id {id} PRIMARY KEY, as_of BIGINT, created BIGINT,"
        " status TEXT, agent TEXT, tenant TEXT, cell {bytes}, spec {bytes})",
        "CREATE INDEX fleet_jobs_by_time ON fleet_jobs (created, id)",
        "CREATE INDEX fleet_jobs_by_status ON fleet_jobs (status, created, id)",
        "CREATE INDEX fleet_jobs_by_agent ON fleet_jobs (agent, created, id)",
        "CREATE INDEX fleet_jobs_by_tenant ON fleet_jobs (tenant, created, id)",
        # A label is the digest of one key of a job's meta with its value.
        "CREATE TABLE fleet_labels (job {id}, label TEXT, created BIGINT, PRIMARY KEY (job, label))",
        "CREATE INDEX fleet_labels_by_label ON fleet_labels (label, created, job)",
        # The inputs of a cancelled batch that never started.
        "CREATE TABLE fleet_inputs (job {id}, item BIGINT, input {bytes}, PRIMARY KEY (job, item))",
        # Statistics by job, and their sums by the day on which the jobs were made.
        f"CREATE TABLE fleet_tallies (job {{id}}, created BIGINT, tenant TEXT, kind TEXT, name TEXT, {_COUNTS},"
        " PRIMARY KEY (job, kind, name))",
        "CREATE INDEX fleet_tallies_by_time ON fleet_tallies (created)",
        f"CREATE TABLE fleet_totals (created BIGINT, tenant TEXT, kind TEXT, name TEXT, {_COUNTS},"
        " PRIMARY KEY (kind, created, tenant, name))",
        # Tombstones, so that a move which was under way cannot bring a pruned job back.
        "CREATE TABLE fleet_pruned (job {id}, created BIGINT, at BIGINT, PRIMARY KEY (job, created))",
        "CREATE TABLE fleet_blobs (key {id} PRIMARY KEY, data {bytes})",
        "CREATE TABLE fleet_blob_owners (job {id}, key {id}, at BIGINT, PRIMARY KEY (job, key))",
        "CREATE INDEX fleet_blob_owners_by_key ON fleet_blob_owners (key)",
    ],
    [
        # What servers share of research jobs. See research.py.
        "CREATE TABLE fleet_research (id {id} PRIMARY KEY, tenant TEXT, created BIGINT, size BIGINT,"
        " activity TEXT, unfinished INTEGER, again INTEGER)",
        "CREATE INDEX fleet_research_by_tenant ON fleet_research (tenant, created)",
        "CREATE INDEX fleet_research_unfinished ON fleet_research (id) WHERE unfinished = 1",
        "CREATE TABLE fleet_research_files (research {id}, name {id}, key {id} UNIQUE, size BIGINT, at BIGINT,"
        " PRIMARY KEY (research, name))",
        "CREATE TABLE fleet_research_pieces (key {id}, number INTEGER, at BIGINT, data {bytes},"
        " PRIMARY KEY (key, number))",
        "CREATE TABLE fleet_leases (name {id} PRIMARY KEY, holder TEXT, expires BIGINT)",
    ],
]
