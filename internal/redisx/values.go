package redisx

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strconv"
)

const framing = 32 // bytes, that come with a value

// values takes the replies of a glance as they arrive, so that it can refuse one that is too large
// before that holds up the pipeline. go-redis then drops the connection.
type values struct {
	buf            []byte
	room, expected int // bytes
	refused        bool
}

// Write gets the lines of a reply. The bytes of each value then come through ReadFrom.
func (v *values) Write(line []byte) (int, error) {
	size, _ := bulkSize(line)
	if len(v.buf)+size > v.room {
		v.refused = true
		return 0, ErrReplyTooLarge
	}
	v.buf = append(slices.Grow(v.buf, len(line)+size+framing), line...)
	return len(line), nil
}

// ReadFrom is bytes.Buffer's, without the spare 512 bytes that would double a lone glance's
// garbage.
func (v *values) ReadFrom(r io.Reader) (total int64, err error) {
	for n := 0; err == nil; total += int64(n) {
		v.buf = slices.Grow(v.buf, 1)
		n, err = r.Read(v.buf[len(v.buf):cap(v.buf)])
		v.buf = v.buf[:len(v.buf)+n]
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return total, err
}

// bulkSize reads the line that comes before a value.
func bulkSize(line []byte) (size int, isValue bool) {
	if len(line) < 2 || line[0] != '$' {
		return 0, false
	}
	size, err := strconv.Atoi(string(line[1:]))
	return max(size, 0), err == nil && size >= 0
}

// next returns the next value, or nil if that is missing. It reports false for any other reply.
func (v *values) next() (value []byte, ok bool) {
	for {
		end := bytes.IndexByte(v.buf, '\n')
		if end < 2 {
			return nil, false
		}
		line := v.buf[:end-1]
		v.buf = v.buf[end+1:]
		switch size, isValue := bulkSize(line); {
		case isValue && size+2 <= len(v.buf):
			value = v.buf[:size:size]
			v.buf = v.buf[size+2:]
			return value, true
		case line[0] != '*':
			return nil, string(line) == "_" || string(line) == "$-1"
		}
	}
}
