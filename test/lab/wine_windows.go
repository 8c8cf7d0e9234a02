package lab

import "golang.org/x/sys/windows"

// UnderWine reports whether this program runs under Wine, and not on Windows itself.
func UnderWine() bool {
	return windows.NewLazySystemDLL("ntdll.dll").NewProc("wine_get_version").Find() == nil
}
