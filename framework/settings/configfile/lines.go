package configfile

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/etcdconform/etcdconform/framework/settings/internal/catalog"
)

// maxUnreadLines limits the number of unread lines that are listed one by one.
const maxUnreadLines = 20

var (
	variableReference = regexp.MustCompile(`\$[{(]?(ETCD_\w+)`)
	// genericNames are settings of etcd that many other programs have too.
	genericNames = []string{"cors", "debug", "feature-gates", "log-level", "logger", "metrics", "enable-pprof", "tls-min-version", "tls-max-version"}
	// confusableCharacters come from web pages and word processors, and look like a space, a hyphen, a quote or nothing.
	confusableCharacters = map[rune]string{
		'\u00a0': "a no-break space", '\u202f': "a narrow no-break space", '\u2002': "an en space", '\u2003': "an em space",
		'\u2009': "a thin space", '\u3000': "an ideographic space", '\u200b': "a zero-width space", '\ufeff': "a zero-width no-break space",
		'\u2010': "a typographic hyphen", '\u2011': "a no-break hyphen", '\u2013': "an en dash", '\u2014': "an em dash", '\u2212': "a minus sign",
		'\u2018': "a typographic quote", '\u2019': "a typographic quote", '\u201c': "a typographic quote", '\u201d': "a typographic quote",
		'\x1b': "a terminal escape code", '\uff0c': "a full-width comma", '\uff1a': "a full-width colon", '\uff1d': "a full-width equals sign",
	}
)

// lineIndex finds names in the text of a file, outside its comments. It gives a line number to a setting that went through
// several expansions, and finds the settings that no reader accounted for.
type lineIndex struct {
	// lines holds each line without its comment.
	lines []string
	// numbersByToken lists the lines that have a name, in order. A flag is listed with and without its dashes.
	numbersByToken map[string][]int
	isReferenced   map[string]bool
}

func newLineIndex(text string) *lineIndex {
	index := &lineIndex{lines: strings.Split(text, "\n"), numbersByToken: map[string][]int{}, isReferenced: map[string]bool{}}
	for i, line := range index.lines {
		if isComment(line) {
			line = ""
		}
		line, _, _ = strings.Cut(line, " #")
		index.lines[i] = line
		for token := range strings.FieldsFuncSeq(line, isTokenSeparator) {
			for _, name := range []string{token, strings.TrimLeft(token, "-")} {
				if numbers := index.numbersByToken[name]; len(numbers) == 0 || numbers[len(numbers)-1] != i+1 {
					index.numbersByToken[name] = append(numbers, i+1)
				}
			}
		}
		if strings.Contains(line, "$") {
			for _, found := range variableReference.FindAllStringSubmatch(line, -1) {
				index.isReferenced[found[1]] = true
			}
		}
	}
	return index
}

func isComment(line string) bool {
	line = strings.TrimLeft(line, " \t")
	return strings.HasPrefix(line, "#") || strings.HasPrefix(line, ";")
}

func isTokenSeparator(c rune) bool {
	return c != '_' && c != '-' && (c < '0' || c > '9') && (c < 'a' || c > 'z') && (c < 'A' || c > 'Z')
}

func (x *lineIndex) getLine(number int) string {
	if number < 1 || number > len(x.lines) {
		return ""
	}
	return x.lines[number-1]
}

// locateText returns the first line at or after start that has the first token of text, or else the last such line before
// start, or else start.
func (x *lineIndex) locateText(text string, start int) int {
	for token := range strings.FieldsFuncSeq(text, isTokenSeparator) {
		numbers := x.numbersByToken[token]
		if len(numbers) == 0 {
			numbers = x.numbersByToken[strings.TrimLeft(token, "-")]
		}
		if i, _ := slices.BinarySearch(numbers, start); len(numbers) > 0 {
			return numbers[min(i, len(numbers)-1)]
		}
		break
	}
	return start
}

// findPreviousLine returns the last line before number that is neither blank nor a comment.
func (x *lineIndex) findPreviousLine(number int) int {
	for number--; number > 1 && strings.TrimSpace(x.getLine(number)) == ""; {
		number--
	}
	return number
}

// describeBrokenContinuation says why a line is not part of the command before it.
func (x *lineIndex) describeBrokenContinuation(number int) string {
	previous := x.findPreviousLine(number)
	cause := "line %d does not end with a backslash"
	switch line := x.getLine(previous); {
	case strings.HasSuffix(line, `\\`):
		cause = "line %d ends with two backslashes instead of one"
	case strings.HasSuffix(line, `\`):
		cause = "a comment or a blank line follows the backslash of line %d"
	case strings.HasSuffix(strings.TrimSpace(line), `\`):
		cause = "a space follows the backslash of line %d"
	}
	return fmt.Sprintf("it is not part of etcd's command, because "+cause, previous)
}

// describeConfusableCharacter names the first character of a line that looks like another, or returns "".
func (x *lineIndex) describeConfusableCharacter(number int) string {
	for _, c := range x.getLine(number) {
		if (c < ' ' || c > '~') && confusableCharacters[c] != "" {
			return fmt.Sprintf("line %d has %s (%U)", number, confusableCharacters[c], c)
		}
	}
	return ""
}

func (x *lineIndex) findFirstHint() (hint string) {
	for i := 1; i <= len(x.lines) && hint == ""; i++ {
		hint = x.describeConfusableCharacter(i)
	}
	return hint
}

// hasEtcdText reports whether src names etcd, or a setting that only etcd has.
func hasEtcdText(src source) bool {
	for token := range strings.FieldsFuncSeq(src.text, isTokenSeparator) {
		if isEtcdOnlyName(strings.TrimLeft(token, "-")) || strings.Contains(strings.ToLower(token), "etcd") {
			return true
		}
	}
	return false
}

func isEtcdOnlyName(name string) bool {
	return strings.Contains(name, "-") && !slices.Contains(genericNames, name) && catalog.Lookup(name).Role != catalog.Unlisted
}

type unreadSetting struct {
	given string
	line  int
}

// listUnreadSettings returns the settings of the server that the text has, but that are not among read.
func (x *lineIndex) listUnreadSettings(read []Setting) (unread []unreadSetting) {
	for token, numbers := range x.numbersByToken {
		name := convertVariableName(token)
		entry := catalog.Lookup(name)
		// The flags for names, paths and certificates are those of etcd's clients too.
		isServerFlag := isEtcdOnlyName(token) && (entry.Role == catalog.Behaviour || entry.Role == catalog.LosesData || entry.Kind == catalog.URLs)
		if (isServerFlag || isSettingVariable(token)) && !x.isReferenced[token] &&
			!slices.ContainsFunc(read, func(s Setting) bool { return s.Name == name || s.Given == token }) {
			unread = append(unread, unreadSetting{token, numbers[0]})
		}
	}
	slices.SortFunc(unread, func(a, b unreadSetting) int { return cmp.Or(a.line-b.line, strings.Compare(a.given, b.given)) })
	return unread
}

// annotateFile adds to file what only the text shows: hints, references, and the settings that no reader accounted for.
func (x *lineIndex) annotateFile(file *File) {
	for i := range file.Settings {
		s := &file.Settings[i]
		s.Hint, s.IsReferenced = x.describeConfusableCharacter(s.Line), x.isReferenced[s.Given]
	}
	unread := x.listUnreadSettings(file.Settings)
	for _, s := range unread[:min(len(unread), maxUnreadLines)] {
		file.Unseen = append(file.Unseen, fmt.Sprintf("%s on line %d, which is not in the command or the environment of the etcd server", s.given, s.line))
	}
	if len(unread) > maxUnreadLines {
		file.Unseen = append(file.Unseen, fmt.Sprintf("%d more such settings from line %d on", len(unread)-maxUnreadLines, unread[maxUnreadLines].line))
	}
}
