package faultnet

import (
	"bufio"
	"bytes"
	"io"
	"strconv"
)

// ReadFrame appends one RESP2 or RESP3 value to frame, and its strings to words.
func ReadFrame(r *bufio.Reader, frame []byte, words []string) ([]byte, []string, error) {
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
			words = append(words, string(body[:n]))
		}
	}
	return frame, words, nil
}
