# shellcheck shell=sh
export PGHOST=/tmp PGDATABASE=postgres PGDATA=/data/db TZ=GMT

sql() { psql -XAtq -v ON_ERROR_STOP=1 "$@"; }

start() { pg_ctl start -s -t 600 -l /tmp/server.log || { tail -n 20 /tmp/server.log; exit 1; }; }

# Runs until SIGTERM. Each run leaves, on its node, the number of commits that it found, and pgbench's log of its own.
serve() { # SCALE RATE
  trap stop=yes TERM
  if [ ! -d $PGDATA ]; then
    initdb --data-checksums --no-locale --no-sync --auth=trust -c listen_addresses= -c unix_socket_directories=/tmp \
      -c wal_level=minimal -c max_wal_senders=0 -c io_method=sync >/dev/null
    start
    pgbench --initialize --quiet --scale="$1" >/dev/null 2>&1
    sql -c 'CREATE EXTENSION amcheck' -c CHECKPOINT
  else
    start
  fi
  run=/receipts/$(sql -c 'SELECT count(*) FROM pgbench_history')
  pgbench --no-vacuum --client=2 --rate="$2" --time=7200 --log --log-prefix="$run" >/dev/null 2>&1 &
  : >/tmp/ready
  until [ "${stop:-}" ]; do wait || true; done
  pg_ctl stop -s -t 600 -m fast
  wait || true
  exit 0
}

check() {
  pg_amcheck
  sql -c 'SELECT sum(delta) = (SELECT sum(abalance) FROM pgbench_accounts)
    AND sum(delta) = (SELECT sum(tbalance) FROM pgbench_tellers)
    AND sum(delta) = (SELECT sum(bbalance) FROM pgbench_branches) FROM pgbench_history'
}
