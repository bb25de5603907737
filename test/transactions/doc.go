// Package transactions tests recipes of cache.InTransaction for pgx, database/sql and GORM. It is
// in this module so that GORM stays out of the library's go.mod.
package transactions
