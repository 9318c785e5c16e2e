package main

import (
	"cmp"
	"math"
	"regexp"
	"slices"
	"strings"
)

var (
	wordPattern = regexp.MustCompile(`[A-Z]?[a-z]{3,}|[A-Z]{3,}`)
	// topicPatterns recognizes code that does not name its topic.
	topicPatterns = map[string]*regexp.Regexp{
		"metrics": regexp.MustCompile(`\.(Inc|Dec|Add|Sub|Set|Observe|WithLabelValues)\(|prometheus`),
		"flags":   regexp.MustCompile(`Var\(`),
	}
)

// splitWords returns the distinct words of text or of its identifiers, in lower case and without a plural ending.
func splitWords(text string) []string {
	words := wordPattern.FindAllString(text, -1)
	for i, word := range words {
		words[i] = strings.TrimSuffix(strings.ToLower(word), "s")
	}
	slices.Sort(words)
	return slices.Compact(words)
}

// rankSpecs returns the traces that reach m, the most promising first. It alternates between two rankings, because each
// misses specs that the other finds.
func rankSpecs(m mutant, mutants []mutant, traces []trace) (ranked []trace) {
	reaching := slices.DeleteFunc(slices.Clone(traces), func(t trace) bool { return !t.reaches(m) })
	byCode, byWords := sortByRelevance(reaching, scoreRareCode(m, mutants, reaching)), sortByRelevance(reaching, scoreRareWords(m, reaching))
	isRanked := map[string]bool{}
	for i := range reaching {
		for _, t := range []trace{byCode[i], byWords[i]} {
			if !isRanked[t.Spec] {
				ranked, isRanked[t.Spec] = append(ranked, t), true
			}
		}
	}
	return ranked
}

// sortByRelevance prefers the cheaper of two specs that are about equally relevant.
func sortByRelevance(traces []trace, relevance map[string]float64) []trace {
	getScore := func(t trace) float64 { return (relevance[t.Spec] + 0.01) / math.Sqrt(t.getCost()) }
	return slices.SortedStableFunc(slices.Values(traces), func(a, b trace) int { return cmp.Compare(getScore(b), getScore(a)) })
}

// addRarity raises the relevance of the traces that have a property. The fewer have it, the more they gain.
func addRarity(relevance map[string]float64, traces []trace, weight float64, hasProperty func(trace) bool) {
	matching := slices.DeleteFunc(slices.Clone(traces), func(t trace) bool { return !hasProperty(t) })
	for _, t := range matching {
		relevance[t.Spec] += weight * math.Log(float64(1+len(traces))/float64(len(matching)))
	}
}

// scoreRareCode favours the specs that reach code near m that few other specs reach.
func scoreRareCode(m mutant, mutants []mutant, traces []trace) map[string]float64 {
	relevance := map[string]float64{}
	for _, other := range mutants {
		if other.File != m.File {
			continue
		}
		weight := 1.0
		if other.Function == m.Function {
			weight = 10
		}
		addRarity(relevance, traces, weight, func(t trace) bool { return t.reaches(other) })
	}
	return relevance
}

// scoreRareWords favours the specs that share words with m that few other specs have. That finds the spec for code which
// every spec reaches.
func scoreRareWords(m mutant, traces []trace) map[string]float64 {
	relevance := map[string]float64{}
	addWords := func(text string, weight float64) {
		for _, word := range splitWords(text) {
			addRarity(relevance, traces, weight, func(t trace) bool { return slices.Contains(t.words, word) })
		}
	}
	addWords(m.File+" "+m.Function+" "+m.Source, 1)
	for topic, pattern := range topicPatterns {
		if pattern.MatchString(m.Source) {
			addWords(topic, 3)
		}
	}
	return relevance
}
