package main

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strings"

	"go.opentelemetry.io/otel/trace"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"

	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/collector"
)

const barWidth = 24

// waterfall draws one trace: a line a span, each under its parent.
func waterfall(all []collector.Span, id trace.TraceID) string {
	spans := slices.DeleteFunc(slices.Clone(all), func(s collector.Span) bool { return !bytes.Equal(s.GetTraceId(), id[:]) })
	if len(spans) == 0 {
		return "  no span arrived\n"
	}
	slices.SortFunc(spans, func(a, b collector.Span) int { return cmp.Compare(a.GetStartTimeUnixNano(), b.GetStartTimeUnixNano()) })

	start, end := spans[0].GetStartTimeUnixNano(), uint64(0)
	for _, s := range spans {
		end = max(end, s.GetEndTimeUnixNano())
	}
	column := func(t uint64) int { return int((t - start) * barWidth / (end - start + 1)) }

	// In a trace that was not sampled, a span's parent may not have been exported.
	parentOf := func(s collector.Span) []byte {
		if !slices.ContainsFunc(spans, func(p collector.Span) bool { return bytes.Equal(p.GetSpanId(), s.GetParentSpanId()) }) {
			return nil
		}
		return s.GetParentSpanId()
	}

	var out strings.Builder
	var draw func(parent []byte, indent string)
	draw = func(parent []byte, indent string) {
		for _, s := range spans {
			if !bytes.Equal(parentOf(s), parent) {
				continue
			}
			from, to := s.GetStartTimeUnixNano(), s.GetEndTimeUnixNano()
			bar := strings.Repeat(" ", column(from)) + strings.Repeat("█", column(to)-column(from)+1)
			line := fmt.Sprintf("  %-6s  %-36s %6.1f ms |%-*s| %s",
				s.Service, indent+s.GetName(), float64(to-from)/1e6, barWidth, bar, notes(s))
			out.WriteString(strings.TrimRight(line, " ") + "\n")
			draw(s.GetSpanId(), indent+"  ")
		}
	}
	draw(nil, "")
	return out.String()
}

// notes says what was unusual about a span.
func notes(s collector.Span) string {
	var list []string
	// A dead letter keeps its count, but to read it is no retry.
	if n := s.Attr("messaging.rocketmq.reconsume_times"); n != "" && s.Attr("messaging.destination.name") != deadLetterTopic {
		list = append(list, "retry "+n)
	}
	if s.Attr("error.type") == "interrupted" {
		list = append(list, "interrupted")
	} else if s.GetStatus().GetCode() == tracepb.Status_STATUS_CODE_ERROR {
		list = append(list, "error")
	}
	if s.Attr("messaging.rocketmq.duplicate") == "true" {
		list = append(list, "duplicate")
	}
	if s.Attr("messaging.rocketmq.dead_letter") == "true" {
		list = append(list, "dead letter")
	}
	if s.Attr("messaging.rocketmq.kept") != "" {
		list = append(list, "kept")
	}
	return strings.Join(list, ", ")
}
