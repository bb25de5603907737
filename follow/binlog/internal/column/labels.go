package column

import (
	"regexp"
	"strings"
)

var (
	// listedLabel matches a member of an ENUM or a SET. MySQL lists a binary one in hexadecimal.
	listedLabel   = regexp.MustCompile(`(?s)[(,](x?)'((?:[^'\\]|''|\\.)*)'`)
	labelUnescape = strings.NewReplacer(`''`, `'`, `\\`, `\`, `\0`, "\x00", `\n`, "\n", `\r`, "\r")
)

// lostCharacter is what the catalogue shows for a character outside Unicode's basic plane, such as
// an emoji. It cannot be told from a real question mark.
const lostCharacter = "?"

// parseLabels returns the members of a type such as "enum('small','large')".
func parseLabels(columnType string) (labels []string) {
	for _, match := range listedLabel.FindAllStringSubmatch(columnType, -1) {
		if match[1] != "" {
			labels = append(labels, lostCharacter)
		} else {
			labels = append(labels, labelUnescape.Replace(match[2]))
		}
	}
	return labels
}

// enumLabel returns the member with the given number. Number 0 stands for an invalid value.
func (c *Column) enumLabel(number int64) (string, bool) {
	if number < 1 || number > int64(len(c.labels)) {
		return "", number == 0
	}
	label := c.labels[number-1]
	return label, !strings.Contains(label, lostCharacter)
}

// setLabels returns the members whose bits are in mask.
func (c *Column) setLabels(mask uint64) (string, bool) {
	var members []string
	for i, label := range c.labels {
		if mask&(1<<i) != 0 {
			members = append(members, label)
		}
	}
	text := strings.Join(members, ",")
	return text, mask>>len(c.labels) == 0 && !strings.Contains(text, lostCharacter)
}
