# A constant step size.
{}
