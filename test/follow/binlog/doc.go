// Package binlog tests package follow/binlog against a real MariaDB, or against the MySQL that
// CORRAL_MYSQL_SERVER names. Start with harness_test.go. The tests also share watcher_test.go,
// which shows what a statement removes, and wiretap_test.go, which watches a follower's
// connections.
package binlog
