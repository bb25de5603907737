package faultnet

import (
	"bufio"
	"bytes"
	"io"
	"strconv"
)

// ReadFrame reads one RESP2 or RESP3 value. It appends the raw bytes to frame, and the value's bulk
// strings to args.
func ReadFrame(r *bufio.Reader, frame []byte, args []string) ([]byte, []string, error) {
	for left := 1; left > 0; left-- {
		line, err := r.ReadBytes('\n')
		if err != nil {
			return nil, nil, err
		}
		frame = append(frame, line...)
		n, _ := strconv.Atoi(string(bytes.TrimSpace(line[1:])))
		switch line[0] {
		case '*', '>', '~':
			left += max(n, 0)
		case '%':
			left += 2 * n
		case '$', '=', '!':
			if n < 0 {
				continue
			}
			body := make([]byte, n+2)
			if _, err := io.ReadFull(r, body); err != nil {
				return nil, nil, err
			}
			frame = append(frame, body...)
			args = append(args, string(body[:n]))
		}
	}
	return frame, args, nil
}
