package render

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/etcdconform/etcdconform/framework"
)

const (
	// Beyond these, report.json still has every event.
	maxCharts  = 100
	maxMarkers = 400
	// The chart extends past the last event, so that a span that it opens is visible.
	chartLengthFactor = 1.08
)

// chart is a spec's timeline laid out in lanes. Positions are percentages of its width.
type chart struct {
	Lanes  []*lane
	Events []eventMarker
	// OmittedCount counts the events that affect the spans but are not listed.
	OmittedCount int
	Length       string
}

// lane is one member, or the cluster for events that name none.
type lane struct {
	Name  string
	Spans []*span
	Marks []eventMarker

	open map[string]*span
}

// span is an interval in which a member was running, paused or leading.
type span struct {
	Kind, Label string
	// ColorIndex distinguishes versions.
	ColorIndex int
	From, To   float64
}

func (s span) Width() float64 { return roundPosition(s.To - s.From) }

type eventMarker struct {
	framework.Event
	At       string
	Position float64
}

func roundPosition(position float64) float64 { return math.Round(position*100) / 100 }

func buildChart(events []framework.Event) *chart {
	if len(events) == 0 {
		return nil
	}
	events = slices.SortedStableFunc(slices.Values(events), func(a, b framework.Event) int { return a.Time.Compare(b.Time) })
	start := events[0].Time
	length := max(events[len(events)-1].Time.Sub(start), time.Millisecond).Seconds() * chartLengthFactor
	c := &chart{OmittedCount: max(0, len(events)-maxMarkers), Length: fmt.Sprintf("%.2f s", length)}
	lanes, colorIndexes := map[string]*lane{}, map[string]int{}
	var leader *lane
	for i, event := range events {
		l := lanes[event.Member]
		if l == nil {
			l = &lane{Name: cmp.Or(event.Member, "cluster"), open: map[string]*span{}}
			lanes[event.Member], c.Lanes = l, append(c.Lanes, l)
		}
		since := event.Time.Sub(start).Seconds()
		m := eventMarker{Event: event, At: fmt.Sprintf("%.3f", since), Position: roundPosition(since / length * 100)}
		switch event.Kind {
		case "start":
			if _, seen := colorIndexes[event.Version]; !seen {
				colorIndexes[event.Version] = len(colorIndexes) % 3
			}
			l.openSpan(span{Kind: "running", Label: event.Version, ColorIndex: colorIndexes[event.Version], From: m.Position})
		case "stop", "kill", "exit":
			l.closeSpans(m.Position, "running", "paused", "leading")
		case "pause":
			l.openSpan(span{Kind: "paused", From: m.Position})
		case "resume":
			l.closeSpans(m.Position, "paused")
		case "leader":
			if leader != nil {
				leader.closeSpans(m.Position, "leading")
			}
			if leader = l; event.Member != "" {
				l.openSpan(span{Kind: "leading", From: m.Position})
			}
		}
		if i >= c.OmittedCount {
			l.Marks, c.Events = append(l.Marks, m), append(c.Events, m)
		}
	}
	return c
}

func (l *lane) openSpan(s span) {
	l.closeSpans(s.From, s.Kind)
	s.To = 100
	l.open[s.Kind], l.Spans = &s, append(l.Spans, &s)
}

func (l *lane) closeSpans(position float64, kinds ...string) {
	for _, kind := range kinds {
		if s := l.open[kind]; s != nil {
			s.To = position
			delete(l.open, kind)
		}
	}
}
