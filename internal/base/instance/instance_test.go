package instance_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/corral/corral/internal/base/instance"
)

func TestName(t *testing.T) {
	host, _ := os.Hostname()
	longest := strings.Repeat("x", 256)
	for given, want := range map[string]string{"": fmt.Sprintf("%s:%d", host, os.Getpid()), longest: longest} {
		if got, err := instance.Name(given); got != want || err != nil {
			t.Errorf("Name(%q) = %q, %v", given, got, err)
		}
	}
	if _, err := instance.Name(longest + "x"); err == nil {
		t.Error("a name of 257 bytes was accepted")
	}
}
