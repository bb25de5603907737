package binlog

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
)

// A position is a place between two events of one server's log.
type position struct {
	file   string
	number uint64 // number is the file's extension, which rises with each new file.
	offset uint64
	// created is the second at which the file was begun, or 0 if the file has not been read. It
	// tells a file from one that has got the same name after a reset of the log.
	created uint32
}

// parsePosition reads a position as the server shows it, such as "binlog.000007" and "1234".
func parsePosition(file, offset string) (position, error) {
	n, err := strconv.ParseUint(offset, 10, 64)
	if err != nil {
		return position{}, fmt.Errorf("%q is not an offset in the binary log", offset)
	}
	return newPosition(file, n)
}

func newPosition(file string, offset uint64) (position, error) {
	number, err := strconv.ParseUint(file[strings.LastIndexByte(file, '.')+1:], 10, 64)
	if err != nil {
		return position{}, fmt.Errorf("%q is not the name of a binary log", file)
	}
	return position{file: file, number: number, offset: offset}, nil
}

func (p position) compare(other position) int {
	return cmp.Or(cmp.Compare(p.number, other.number), cmp.Compare(p.offset, other.offset))
}

func (p position) before(other position) bool { return p.compare(other) < 0 }

// checkpointFormat has a digest of the server's identity, and then a position's number, created and
// offset. Redis stores it with each checkpoint, so it must not change.
const checkpointFormat = "%x/%d/%d/%d"

func (p position) encode(server uint64) string {
	return fmt.Sprintf(checkpointFormat, server, p.number, p.created, p.offset)
}

// decodePosition reverses encode, but leaves out the file's name. It reports false for a position
// of another server or source.
func decodePosition(text string, server uint64) (p position, ok bool) {
	var writer uint64
	_, err := fmt.Sscanf(text, checkpointFormat, &writer, &p.number, &p.created, &p.offset)
	return p, err == nil && writer == server
}
