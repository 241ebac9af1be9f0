//go:build unix

package bench

import "testing"

var (
	byOption      = contender{Name: "`Start` by option", Way: option}
	byConstructor = contender{Name: "`Start` by constructor", Way: constructor}
	byWrapper     = contender{Name: "`Start` by wrapper", Way: wrapper}
	onePercent    = contender{Name: "`Start` at 1%", Way: option, OnePercent: true}
	byStock       = contender{Name: "Stock", Way: interceptor, Pipeline: stockPipeline}
	hooksOnStock  = contender{Name: "`hooks.New` on the stock pipeline", Way: option, Pipeline: stockPipeline}
)

// batchMessages fills a round of batches, which is short. More could overflow the default queue.
const batchMessages = 9600

func BenchmarkService(b *testing.B) {
	theSame := contender{Name: "`Start` by option, again", Way: option} // which shows the noise
	builtIn := contender{Name: "`WithTrace`", Way: withTrace, Pipeline: traceTopic}
	records := contender{Name: "`WithTraceTopic` alone", Way: option, Pipeline: traceTopic}
	stockOnePercent := contender{Name: "Stock at 1%", Way: interceptor, Pipeline: stockPipeline, OnePercent: true}
	printTables(b, 7, 20, comparison{
		load:       load{Name: "Single messages"},
		contenders: []contender{byStock, builtIn, byOption, theSame, byConstructor, stockOnePercent, onePercent, hooksOnStock, records},
		ratios: [][2]contender{
			{byStock, byOption}, {byStock, byConstructor}, {byOption, builtIn}, {theSame, byOption},
			{onePercent, stockOnePercent}, {hooksOnStock, byStock}, {records, builtIn},
		},
	}, comparison{
		load:       load{Name: "Batches of 32", Messages: batchMessages, SendBatch: 32, ConsumeBatch: 32},
		contenders: []contender{byOption, byConstructor},
	})
}

func BenchmarkModes(b *testing.B) {
	var comparisons []comparison
	for _, l := range []load{
		{Name: "Sync"},
		{Name: "Async", Mode: async},
		{Name: "One-way", Mode: oneWay},
		{Name: "Batch sends of 32", Messages: batchMessages, SendBatch: 32},
		{Name: "Transaction", Mode: transaction},
		{Name: "Request and reply", Mode: request, Messages: 2000},
		{Name: "Orderly consumer", Mode: orderly},
		{Name: "Broadcast consumer", Mode: broadcast},
		{Name: "Batch consumer", ConsumeBatch: 32},
		{Name: "Poll and ACK", Mode: poll, ConsumeBatch: 32},
	} {
		ways := []contender{byOption, byConstructor, byWrapper}
		switch l.Mode {
		case request: // which the option refuses
			ways = ways[1:]
		case transaction, poll: // which have no wrapper
			ways = ways[:2]
		}
		comparisons = append(comparisons, comparison{load: l, contenders: ways})
	}
	printTables(b, 4, 8, comparisons...)
}

func BenchmarkVariations(b *testing.B) {
	metrics := contender{Name: "`Start` with metrics", Way: option, Metrics: true}
	stockMetrics := contender{Name: "Stock with metrics", Way: interceptor, Pipeline: stockPipeline, Metrics: true}
	comparisons := []comparison{{
		load: load{Name: "Single messages"},
		contenders: []contender{
			byStock, byOption, stockMetrics, metrics,
			{Name: "`Start` with a second processor", Way: option, Pipeline: secondProcessor},
			{Name: "`NewSpanProcessor`", Way: option, Pipeline: spanProcessor},
			{Name: "`Start` over HTTP", Way: option, Pipeline: startHTTP},
			{Name: "`Start` with `WithSampler`", Way: option, SamplerOption: true},
			{Name: "`Start` with `WithSampler` at 1%", Way: option, SamplerOption: true, OnePercent: true},
		},
		ratios: [][2]contender{{byStock, byOption}, {stockMetrics, metrics}},
	}}
	for _, l := range []load{
		{Name: "A handler sets 4 attributes", HandlerAttributes: 4},
		{Name: "Baggage of 3 members", Baggage: "tenant=acme,region=eu-west-1,user.id=1234567"},
		{Name: "100 topics", Topics: 100},
		{Name: "Bodies of 2,560 bytes", Body: 2560},
		{Name: "20 more properties", Properties: 20},
	} {
		comparisons = append(comparisons, comparison{l, []contender{byStock, byOption}, [][2]contender{{byStock, byOption}}})
	}
	printTables(b, 4, 8, append(comparisons, comparison{
		load:       load{Name: "Batches of 320", Messages: batchMessages, SendBatch: 320, ConsumeBatch: 32},
		contenders: []contender{byOption, byConstructor},
	})...)
}

func BenchmarkLoop(b *testing.B) {
	printTables(b, 2, 30, comparison{
		load:       load{Name: "Loop", Mode: loop, Messages: batchMessages, Senders: 1},
		contenders: []contender{byStock, byOption, onePercent, hooksOnStock},
	})
}
