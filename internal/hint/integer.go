package hint

// likelyInteger bounds the integers that an ID is taken for. One hash in two million passes for one.
const likelyInteger = 1 << 42

// Integer returns the integer whose ID this is, unless that is so large that id is more likely a text's hash.
func (id ID) Integer() (n int64, ok bool) {
	const inverse = 0xf1de83e19937733d // of IDOfInteger's multiplier
	n = int64(uint64(id^id>>32) * inverse)
	return n, -likelyInteger < n && n < likelyInteger
}
