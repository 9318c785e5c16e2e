package settings

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/etcdconform/etcdconform/framework/settings"
)

func TestParseHelp(t *testing.T) {
	for help, expected := range map[string]settings.Values{
		"  --quoted 'a b'\n    Text.\n  --bare 10\n": {"quoted": "a b", "bare": "10"},
		"  --empty ''\n  --absent\n":                 {"empty": "", "absent": ""},
		"  --constant 'math.MaxUint32'":              {"constant": ""},
		"  --template '${name}.etcd'":                {"template": ""},
		"  etcd --version\n    --in-text is no flag": {},
	} {
		assert.Equal(t, expected, parseHelp(help), "%q", help)
	}
}
