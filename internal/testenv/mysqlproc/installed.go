package mysqlproc

// Installed returns an error that wraps ErrNoServer if Start has no server to run.
func Installed() error {
	_, err := emptyDataDirectory()
	return err
}
