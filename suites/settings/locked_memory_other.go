//go:build !linux

package settings

import "github.com/etcdconform/etcdconform/framework"

func probeMemoryLock(int) error { return framework.ErrUnsupported }
