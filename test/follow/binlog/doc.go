// Package binlog tests package follow/binlog against a real MariaDB, or against the MySQL that
// CORRAL_MYSQL_SERVER names. Start with harness_test.go.
package binlog
