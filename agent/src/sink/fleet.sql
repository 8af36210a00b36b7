-- Answers from the JSON logs of many hosts, for DuckDB: rdmatrace generate sql FOLDER | duckdb
SET TimeZone = 'UTC';

CREATE OR REPLACE TEMP TABLE lines AS
SELECT * FROM read_json(@FILES@, format = 'newline_delimited', ignore_errors = true, columns = {
    type: 'VARCHAR', host: 'VARCHAR', time: 'TIMESTAMP', seq: 'BIGINT', incident: 'VARCHAR',
    cause: 'VARCHAR', resolution: 'VARCHAR', counts: 'STRUCT(recurrences BIGINT)',
    device: 'STRUCT(name VARCHAR, port BIGINT)',
    peer: 'STRUCT(addr VARCHAR, gid VARCHAR, lid BIGINT)',
    owner: 'STRUCT(job VARCHAR, pod VARCHAR, container VARCHAR)',
    addresses: 'STRUCT(peer STRUCT(addr VARCHAR, gid VARCHAR, lid BIGINT))[]'})
WHERE type IS NULL OR incident IS NOT NULL OR type IN ('agent.start', 'agent.addresses');

CREATE OR REPLACE TEMP MACRO peer_name(peer) AS coalesce(peer.addr, 'GID ' || peer.gid, 'LID ' || peer.lid);

-- An address that several hosts have had stands for itself.
CREATE OR REPLACE TEMP TABLE addresses AS
SELECT peer_name(own.peer) AS peer, min(host) AS host
FROM (SELECT host, unnest(addresses) AS own FROM lines)
GROUP BY ALL HAVING count(DISTINCT host) = 1;

-- Each incident as it ended up, with the time at which it opened.
CREATE OR REPLACE TEMP TABLE incidents AS
SELECT host, incident, arg_min(time, seq) AS opened, arg_max(cause, seq) AS cause,
    arg_max(peer_name(peer), seq) AS peer,
    arg_max(device.name || coalesce('/' || device.port, ''), seq) AS rail,
    arg_max(coalesce(owner.job, owner.pod, owner.container), seq) AS job,
    1 + coalesce(max(counts.recurrences), 0) AS times
FROM lines WHERE type LIKE 'incident.%'
GROUP BY host, incident HAVING max(resolution) IS DISTINCT FROM 'merged';

-- One incident holds all the peers that a job lost, and its errors name each.
CREATE OR REPLACE TEMP TABLE blames AS
SELECT DISTINCT incidents.*, coalesce(addresses.host, named.peer) AS blamed
FROM incidents
JOIN (SELECT host, incident, peer FROM incidents
    UNION SELECT host, incident, peer_name(peer) FROM lines WHERE type IN ('completion.error', 'qp.listed')) AS named
    USING (host, incident)
LEFT JOIN addresses ON addresses.peer = named.peer
WHERE incidents.peer IS NOT NULL AND named.peer IS NOT NULL AND cause IN (@PEER_CAUSES@);

-- A host that blames more peers at once than blame the one in question is itself at fault.
-- "At once" allows for clocks that are 10 minutes apart.
CREATE OR REPLACE TEMP TABLE faults AS
SELECT host, opened, cause, job, CASE WHEN accuses > greatest(accusers, 1) THEN host ELSE blamed END AS culprit
FROM (SELECT *,
    count(DISTINCT blamed) OVER (PARTITION BY host ORDER BY opened
        RANGE BETWEEN INTERVAL 1 MINUTE PRECEDING AND INTERVAL 1 MINUTE FOLLOWING) AS accuses,
    count(DISTINCT host) OVER (PARTITION BY blamed ORDER BY opened
        RANGE BETWEEN INTERVAL 10 MINUTE PRECEDING AND INTERVAL 10 MINUTE FOLLOWING) AS accusers
    FROM blames)
UNION ALL
SELECT host, opened, cause, job, host FROM incidents WHERE cause IN (@PORT_CAUSES@);

-- The median of the victims' times is right even if some of their clocks are not.
-- Reports that are 10 minutes apart are of two failures.
CREATE OR REPLACE TEMP VIEW failed_first AS
SELECT culprit AS failed, date_trunc('second', median(opened)) AS at_utc, count(DISTINCT host) AS hosts_affected,
    mode(cause) AS cause, round(epoch(max(opened) - min(opened)))::BIGINT AS reports_spread_s
FROM (SELECT *, sum(is_new) OVER (PARTITION BY culprit ORDER BY opened) AS failure
    FROM (SELECT *, coalesce(opened - lag(opened) OVER (PARTITION BY culprit ORDER BY opened) > INTERVAL 10 MINUTE, true)::INT AS is_new
        FROM faults))
GROUP BY culprit, failure ORDER BY at_utc, failed;

CREATE OR REPLACE TEMP VIEW blamed_most AS
SELECT blamed, count(DISTINCT host) AS by_hosts, count(*) AS incidents,
    string_agg(DISTINCT cause, ', ' ORDER BY cause) AS causes
FROM blames GROUP BY blamed ORDER BY by_hosts DESC, blamed;

CREATE OR REPLACE TEMP VIEW jobs_hit AS
SELECT job, date_trunc('second', median(opened)) AS at_utc, count(DISTINCT host) AS hosts,
    mode(cause) AS cause, mode(culprit) AS culprit
FROM incidents LEFT JOIN faults USING (host, opened, cause, job)
WHERE job IS NOT NULL GROUP BY job ORDER BY hosts DESC, job;

CREATE OR REPLACE TEMP VIEW recurring_links AS
SELECT host, rail, sum(times)::BIGINT AS times, string_agg(DISTINCT cause, ', ' ORDER BY cause) AS causes,
    date_trunc('second', max(opened)) AS last_utc
FROM incidents WHERE cause IN ('port-down', 'link-flapping', 'link-errors')
GROUP BY host, rail HAVING sum(times) > 1 OR bool_or(cause = 'link-flapping') ORDER BY times DESC, host, rail;

SELECT count(DISTINCT host) AS hosts_read, count(*) FILTER (type IS NULL) AS unreadable_lines FROM lines;
FROM failed_first LIMIT 20;
FROM blamed_most LIMIT 20;
FROM jobs_hit LIMIT 20;
FROM recurring_links LIMIT 20;
