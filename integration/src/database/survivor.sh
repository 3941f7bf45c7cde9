# shellcheck shell=sh
# Builds on postgresql.sh. Each pod leaves, on its node, the number of commits that it found, and the server's log.
outlive() { # DATA WAL
  # pgbench buffers its own log. The server writes a line for each commit just before the client hears of it.
  export PGOPTIONS='-c log_min_duration_statement=0'
  ln -s /receipts/log /tmp/server.log
  if [ -d "$1/db" ]; then
    # The test compares the commits, since only it knows the instant.
    check '{}' "$1" "$2"
    start "$1" "$2"
    sql -c 'SELECT count(*) FROM pgbench_history' >/receipts/found
    load
  else
    echo 0 >/receipts/found
    serve "$1" "$2"
  fi
}
