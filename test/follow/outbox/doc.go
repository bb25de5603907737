// Package outbox has only tests: those of follow/outbox on real PostgreSQL and MariaDB or MySQL.
// They are in this module so that MySQL's driver stays out of the library's go.mod. Read
// servers_test.go first, and then the fixture at the top of outbox_test.go.
package outbox
