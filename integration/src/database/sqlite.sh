# shellcheck shell=sh

# Each moves money into a random account and notes that, and then prints the note's number.
transactions() {
  # Frequent checkpoints keep both files changing. With no sync at a commit, the latest ones are only in the page cache.
  echo 'PRAGMA wal_autocheckpoint = 50; PRAGMA synchronous = NORMAL;'
  while sleep 0.05; do
    for _ in 1 2 3 4 5; do
      echo 'BEGIN; INSERT INTO history (account, delta) VALUES (abs(random() % 10000) + 1, random() % 5000);
        UPDATE accounts SET balance = balance + delta, filler = randomblob(300) FROM history
          WHERE history.id = last_insert_rowid() AND accounts.id = account;
        COMMIT;'
      echo "SELECT 'committed', last_insert_rowid();"
    done
  done
}

serve() { # DATA
  sqlite3 -bail "$1/db" 'PRAGMA journal_mode = WAL;
    CREATE TABLE accounts (id INTEGER PRIMARY KEY, balance, filler); CREATE INDEX by_balance ON accounts (balance);
    CREATE TABLE history (id INTEGER PRIMARY KEY, account, delta);
    INSERT INTO accounts SELECT value, 0, randomblob(300) FROM generate_series(1, 10000)'
  : >/tmp/commits
  transactions | sqlite3 -bail "$1/db" >>/tmp/commits &
  until [ -n "$(acknowledged)" ]; do sleep 0.1; done
}

acknowledged() { tail -n 1 /tmp/commits | sed -n 's/^committed|//p'; }

check() { # COMMITS DATA
  found=$(sqlite3 -bail "$2/db" "PRAGMA journal_mode; PRAGMA integrity_check;
    SELECT count(*) FROM history WHERE id <= $1;
    SELECT (SELECT sum(delta) FROM history) - sum(balance) FROM accounts" | tr '\n' ' ')
  [ "$found" = "wal ok $1 0 " ] || { echo "expected wal, ok, $1 commits and 0 imbalance, but got: $found"; exit 1; }
}
