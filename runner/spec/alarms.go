package spec

import (
	"context"
	"fmt"

	"github.com/etcdconform/etcdconform/framework"
)

// ListAlarms lists the cluster's alarms through one member, each as in "NOSPACE on 8e9e05c52164694d".
func ListAlarms(ctx context.Context, m *framework.Member) ([]string, error) {
	response, err := m.Client().AlarmList(ctx)
	if err != nil {
		return nil, fmt.Errorf("alarms of %s: %w", m, err)
	}
	var alarms []string
	for _, alarm := range response.Alarms {
		alarms = append(alarms, fmt.Sprintf("%s on %x", alarm.Alarm, alarm.MemberID))
	}
	return alarms, nil
}
