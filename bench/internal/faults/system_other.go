//go:build !unix

package faults

import (
	"errors"
	"os"
)

func now() instant { return 0 }

func mapShared(*os.File) (_ *shared, unmap func(), _ error) {
	return nil, nil, errors.New("the fault run needs a Unix system")
}
