package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/corral/corral/internal/base/safecall"
)

const (
	maxInputLines = 1_000_000
	maxInputBytes = 64 << 20
)

// keysOrTags returns the operands, or if there are none or only "-", the lines of standard input.
// It reads all of the input first, so that bad input deletes nothing. noun is "key" or "tag".
func (s *session) keysOrTags(ctx context.Context, operands []string, noun string) ([]string, error) {
	onlyDash := len(operands) == 1 && operands[0] == "-" && !s.sawDoubleDash
	if len(operands) > 0 && !onlyDash {
		return operands, nil
	}

	if isTerminal(s.stdin) {
		s.note("reading %ss from standard input, one to a line", noun)
	}
	// A read of standard input cannot be cancelled, so it needs a goroutine of its own.
	lines, err := safecall.Run(ctx, func(context.Context) ([]string, error) { return readLines(s.stdin) })
	if err != nil {
		return nil, fmt.Errorf("nothing was deleted: standard input: %w", err)
	}
	if len(lines) == 0 {
		return nil, usageErrorf("no %s was given, as an argument or on standard input", noun)
	}
	return lines, nil
}

// readLines returns the lines that are not blank. The input is UTF-8, unless it starts with the
// byte order mark of UTF-16.
func readLines(in io.Reader) (lines []string, _ error) {
	data, err := io.ReadAll(io.LimitReader(in, maxInputBytes+1))
	if err != nil {
		return nil, err
	}
	if len(data) > maxInputBytes {
		return nil, fmt.Errorf("it is over %d MiB", maxInputBytes>>20)
	}
	text, _, err := transform.String(unicode.BOMOverride(transform.Nop), string(data))
	if err != nil {
		return nil, err
	}
	if strings.Contains(text, "\x00") {
		return nil, errors.New("it has a NUL byte: save it as UTF-8 text")
	}

	for line := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == '\n' || r == '\r' }) {
		line = strings.TrimPrefix(line, "\ufeff") // Concatenated files have a byte order mark each.
		switch {
		case strings.TrimSpace(line) == "":
			continue
		case !utf8.ValidString(line):
			return nil, fmt.Errorf("%.80q is not UTF-8: save the text as UTF-8, or give a key of raw bytes as an argument", line)
		case len(lines) == maxInputLines:
			return nil, fmt.Errorf("it has over %d lines", maxInputLines)
		}
		lines = append(lines, line)
	}
	return lines, nil
}

func isTerminal(in io.Reader) bool {
	file, ok := in.(*os.File)
	if !ok {
		return false
	}
	info, err := file.Stat()
	return err == nil && info.Mode()&os.ModeCharDevice != 0
}
