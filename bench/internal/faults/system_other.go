//go:build !unix

package faults

import (
	"errors"
	"os"

	"github.com/corral/corral/internal/testenv/history"
)

func now() history.Instant { return 0 }

func mapShared(*os.File) (_ *shared, unmap func(), _ error) {
	return nil, nil, errors.New("the fault run needs a Unix system")
}
