package e2e

import (
	"encoding/json"
	"fmt"
	"net/url"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/grafana/grafana-foundation-sdk/go/cog"
	"github.com/grafana/grafana-foundation-sdk/go/cog/plugins"
	"github.com/grafana/grafana-foundation-sdk/go/dashboard"
	"github.com/grafana/grafana-foundation-sdk/go/prometheus"
	"github.com/grafana/grafana-foundation-sdk/go/tempo"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var dashboardFile = filepath.Join(repoRoot, "deploy", "grafana", "dashboard.json")

// parsedDashboard is the dashboard, with its queries sorted by language.
type parsedDashboard struct {
	dashboard.Dashboard
	promQL  []*prometheus.Dataquery
	traceQL []*tempo.Dataquery
	linked  []*prometheus.Dataquery // those of promQL whose panel links to traces
}

func loadDashboard(t *testing.T) parsedDashboard {
	t.Helper()
	plugins.RegisterDefaultPlugins()
	var d parsedDashboard
	require.NoError(t, json.Unmarshal([]byte(readFile(t, dashboardFile)), &d.Dashboard))

	for _, item := range d.Panels {
		if item.Panel == nil {
			continue // a row
		}
		require.NotEmpty(t, item.Panel.Targets, "panel %q has no query", *item.Panel.Title)
		for _, target := range item.Panel.Targets {
			switch query := target.(type) {
			case *prometheus.Dataquery:
				d.promQL = append(d.promQL, query)
				if len(item.Panel.FieldConfig.Defaults.Links) > 0 {
					d.linked = append(d.linked, query)
				}
			case *tempo.Dataquery:
				d.traceQL = append(d.traceQL, query)
			default:
				require.Failf(t, "unknown data source", "panel %q has a %T", *item.Panel.Title, target)
			}
		}
	}
	require.NotEmpty(t, d.promQL)
	require.NotEmpty(t, d.traceQL)
	return d
}

func TestDashboardFitsGrafanasSchema(t *testing.T) {
	assert.NoError(t, loadDashboard(t).Validate())

	// The strict decoder returns its list of faults even when that is empty.
	faults := func(text string) (list cog.BuildErrors) {
		require.ErrorAs(t, new(parsedDashboard).UnmarshalJSONStrict([]byte(text)), &list)
		return list
	}
	text := readFile(t, dashboardFile)
	assert.Empty(t, faults(text).Error())

	// It skips what it has no schema for, and fieldConfig, so show that it reads the rest.
	for _, field := range []string{"graphTooltip", "includeAll", "gridPos", "legendFormat", "tableType"} {
		misspelt := strings.Replace(text, `"`+field+`"`, `"misspelt"`, 1)
		assert.ErrorContains(t, faults(misspelt), "unexpected field 'misspelt'", field)
	}
}

func TestDashboardDeclaresTheVariablesThatItUses(t *testing.T) {
	var declared []string
	for _, variable := range loadDashboard(t).Templating.List {
		declared = append(declared, variable.Name)
	}

	// Grafana's own variables start with an underscore.
	var used []string
	for _, match := range regexp.MustCompile(`\$\{?([a-z]\w*)`).FindAllStringSubmatch(readFile(t, dashboardFile), -1) {
		used = append(used, match[1])
	}
	assert.Subset(t, declared, used, "used but not declared")
	assert.Subset(t, used, declared, "declared but not used")
}

func TestDashboardLinksOpenTheTracesOfTheClickedGroup(t *testing.T) {
	d := loadDashboard(t)
	traceQL := map[string]string{} // by panel id
	var links []string
	for _, item := range d.Panels {
		if item.Panel == nil {
			continue
		}
		if query, ok := item.Panel.Targets[0].(*tempo.Dataquery); ok {
			traceQL[fmt.Sprint(*item.Panel.Id)] = *query.Query
			continue
		}
		for _, link := range item.Panel.FieldConfig.Defaults.Links {
			links = append(links, *link.Url)
		}
	}
	require.NotEmpty(t, links)
	for _, link := range links {
		target, err := url.Parse(link)
		require.NoError(t, err)
		assert.Equal(t, "/d/"+*d.Uid, target.Path)
		for variable, label := range map[string]string{"topic": "messaging_destination_name", "group": "messaging_consumer_group_name"} {
			assert.Contains(t, target.Query().Get("var-"+variable), "${__field.labels."+label+":")
			assert.Contains(t, traceQL[target.Query().Get("viewPanel")], "${"+variable+":")
		}
	}
}
