# shellcheck shell=sh
export PGHOST=/tmp PGDATABASE=postgres TZ=GMT

sql() { psql -XAtq -v ON_ERROR_STOP=1 "$@"; }

# The data folder has a symlink to /tmp/wal/log, which so leads to the right claim in each pod.
start() { # DATA WAL [OPTIONS]
  ln -sfn "$2" /tmp/wal
  pg_ctl start -s -t 100 -D "$1/db" -l /tmp/server.log -o "${3:-}" || { tail -n 20 /tmp/server.log; exit 1; }
}

load() { pgbench --no-vacuum --client=2 --rate=100 --time=7200 & }

serve() { # DATA WAL
  ln -s "$2" /tmp/wal
  # With so little log and cache, checkpoints and writes of pages never stop, and a torn copy does not recover.
  initdb -D "$1/db" --waldir=/tmp/wal/log --wal-segsize=1 --data-checksums --no-locale --no-sync --auth=trust \
    -c listen_addresses= -c unix_socket_directories=/tmp -c min_wal_size=2MB -c max_wal_size=4MB \
    -c shared_buffers=1MB -c io_method=sync >/dev/null
  start "$1" "$2"
  # The templates are two thirds of the files.
  for name in template0 template1; do sql -c "ALTER DATABASE $name IS_TEMPLATE false" -c "DROP DATABASE $name"; done
  pgbench --initialize --quiet >/dev/null 2>&1
  sql -c 'CREATE EXTENSION amcheck' -c 'ALTER TABLE pgbench_history ADD id bigserial PRIMARY KEY'
  load
  until [ -n "$(acknowledged)" ]; do sleep 0.1; done
}

# A commit shows to other sessions just before its client hears of it, so this misses none.
acknowledged() { sql -c 'SELECT range_agg(int8range(id, id + 1)) FROM pgbench_history'; }

check() { # COMMITS DATA WAL
  # It names a process of the other pod, and this pod may have one with that ID.
  rm "$2/db/postmaster.pid"
  start "$2" "$3" '-c fsync=off -c shared_buffers=32MB'
  pg_amcheck --heapallindexed --parent-check
  found=$(sql -c "SELECT range_agg(int8range(id, id + 1)) @> '$1'::int8multirange,
    sum(delta) = (SELECT sum(abalance) FROM pgbench_accounts), sum(delta) = (SELECT sum(tbalance) FROM pgbench_tellers),
    sum(delta) = (SELECT sum(bbalance) FROM pgbench_branches) FROM pgbench_history")
  [ "$found" = 't|t|t|t' ] || { echo "has the commits $1|accounts, tellers, branches balance: $found"; exit 1; }
  pg_ctl stop -s -t 100 -D "$2/db"
  pg_checksums --check -D "$2/db" >/dev/null
}
