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
)

const (
	maxInputLines = 1_000_000
	maxInputBytes = 64 << 20
)

// targets returns the keys or tags in operands, or else those on standard input.
func (s *session) targets(ctx context.Context, operands []string, noun string) (targetList, error) {
	if len(operands) > 1 || len(operands) == 1 && (operands[0] != "-" || s.literal) {
		return spell(operands), nil
	}
	lines, err := s.readTargets(ctx, noun)
	return spell(lines), err
}

// readTargets reads all of standard input first, so that bad input deletes nothing.
func (s *session) readTargets(ctx context.Context, noun string) ([]string, error) {
	if isTerminal(s.stdin) {
		s.note("reading %ss from standard input, one a line", noun)
	}
	lines, err := interruptible(ctx, func() ([]string, error) { return readLines(s.stdin) })
	if err != nil {
		return nil, fmt.Errorf("nothing was deleted: standard input: %w", err)
	} else if len(lines) == 0 {
		return nil, misuse("no %s was given, as an argument or on standard input", noun)
	}
	return lines, nil
}

// readLines returns the lines that are not blank. A byte order mark may say that they are UTF-16.
func readLines(in io.Reader) (lines []string, _ error) {
	data, err := io.ReadAll(io.LimitReader(in, maxInputBytes+1))
	if err != nil {
		return nil, err
	} else if len(data) > maxInputBytes {
		return nil, fmt.Errorf("it is over %d MiB", maxInputBytes>>20)
	}
	text, _, err := transform.String(unicode.BOMOverride(transform.Nop), string(data))
	if err != nil {
		return nil, err
	} else if strings.Contains(text, "\x00") {
		return nil, errors.New("it has a NUL byte: save it as UTF-8 text")
	}
	for line := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == '\n' || r == '\r' }) {
		if line = strings.TrimPrefix(line, "\ufeff"); strings.TrimSpace(line) == "" { // files that were joined have several marks
			continue
		}
		if !utf8.ValidString(line) {
			return nil, fmt.Errorf("%.80q is not UTF-8: save the text as UTF-8, or give a key of raw bytes as an argument", line)
		}
		if lines = append(lines, line); len(lines) > maxInputLines {
			return nil, fmt.Errorf("it has over %d lines", maxInputLines)
		}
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
