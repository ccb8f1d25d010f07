-- The containers that others, or their quotas, keep waiting longest. DuckDB and Spark both run this.
-- `fleet` has the columns of `waits`, and the length and the coverage of each wait's recording.
WITH by_trace AS (
    SELECT host, trace, cgroup, recorded_ns, covered,
           sum(wait_ns) AS wait_ns, sum(self_ns) AS self_ns, max(wait_ns) AS longest_ns,
           sum(throttled_ns) AS throttled_ns, sum(neighbour_ns) AS neighbour_ns
    FROM fleet
    WHERE cgroup <> '/'
    GROUP BY host, trace, cgroup, recorded_ns, covered
)
SELECT host, cgroup,
       -- A container that waits behind its own threads is nobody's victim.
       CAST(round(1e3 * sum(wait_ns - self_ns) / sum(recorded_ns)) AS BIGINT) AS stalled_ms_per_s,
       CAST(sum(wait_ns) AS BIGINT) AS wait_ns,
       CAST(sum(throttled_ns) AS BIGINT) AS throttled_ns,
       CAST(sum(neighbour_ns) AS BIGINT) AS neighbour_ns,
       max(longest_ns) AS longest_ns,
       min(covered) AS covered
FROM by_trace
GROUP BY host, cgroup
ORDER BY stalled_ms_per_s DESC, host, cgroup
