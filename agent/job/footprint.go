package job

// Footprint bounds the bytes that Parse takes for a text, beside the text itself.
func Footprint(text []byte) int64 {
	const perByte, perValue = 2, 512 // a string and its decoded form; a struct in a growing list
	bytes := perByte * int64(len(text))
	for _, lexeme := range lexemes(text) {
		if lexeme[0] == ',' {
			bytes += perValue
		}
	}
	return bytes
}
