package invalidation

import "github.com/corral/corral/internal/keys/keyid"

// The tag of a canonical form has an ID that shows what it is. A cache without Options.Tags can so
// ignore all other tags, which Client.DeleteTags sends it once a SCAN has found it.
const (
	formHashBits = 40
	formIDPrefix = 0xF01DED
)

// FormID returns the ID of a canonical form's tag, given the hash of that tag.
func FormID(hash keyid.ID) keyid.ID { return formIDPrefix<<formHashBits | hash&(1<<formHashBits-1) }

// IsFormID reports whether id may have come from FormID. One other ID in 16 million passes too,
// which costs a cache some needless checks, and never a wrong answer.
func IsFormID(id keyid.ID) bool { return id>>formHashBits == formIDPrefix }
